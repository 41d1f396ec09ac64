"""Takes one attempt through its phases on all its hosts: prepare, start, settle, end.

All that it knows is saved in attempt.json before it is acted on, so the next supervisor
carries on where this one stopped, and the ranks never notice.
"""

import os
import queue
import re
import threading
import time
from typing import Dict, List, Optional, Set, Tuple

from . import orders, secrets, verdict
from .files import Json, encode, write
from .idle_hosts import Usage
from .link import Link
from .records import Record, now

# After the first sign of failure, the traceback and the other hosts' exits are still on the way.
LAST_WORDS_SECONDS = 2
LAST_STEP_SECONDS = 1  # the line with that step's loss may follow the one with its number
TICK_SECONDS = 0.1


class Conductor(threading.Thread):
    def __init__(self, record: Record, hosts: List[str], epoch: int, roster: Json) -> None:
        super().__init__(daemon=True)
        self.record, self.hosts, self.epoch = record, hosts, epoch
        self.request = record.request()
        by_host = {member["host"]: member for member in self.request["members"]}
        self.members = [by_host[host] for host in hosts]
        self.launchers = set(hosts if self.request["run_on"] == "all" else hosts[:1])
        self.attempt = record.attempt() or self._new_attempt(roster)
        self.events: "queue.Queue[Tuple[str, Json]]" = queue.Queue(256)
        self.links = {m["host"]: Link(m, roster["ssh_port"], self.events) for m in self.members}
        self.greeted: Set[str] = set()
        self.reached: Set[str] = set()
        self.exited: Set[str] = set()
        self.lost: Set[str] = set()
        self.failed_at: Optional[float] = None
        self.newer_epoch = 0
        self.usage = Usage(hosts, self.request["run_on"])

    def _new_attempt(self, roster: Json) -> Json:
        save_dir = os.path.join(self.record.attempt_folder, "checkpoints")
        if not roster["storage"]:
            # Numbers start again when the records' host leaves; the checkpoints do not.
            run = "{}-{}".format(self.record.id, self.request["token"])
            save_dir = os.path.join(roster["checkpoints"], run, "attempt-1", "checkpoints")
        return {
            "key": "{}.1.{}".format(self.record.id, self.request["token"]),
            "hosts": self.hosts,
            "phase": "prepare",
            "master": None,
            "save_dir": save_dir,
            "is_shared": bool(roster["storage"]),
            "offsets": dict.fromkeys(self.hosts, 0),
            "log_bytes": 0,
            "failures": [],
            "results": [],
            "stopped_by": None,
        }

    def run(self) -> None:
        for link in self.links.values():
            link.start()
        try:
            self._open_record()
        except Exception as error:
            self._fail_to_record(error)
        while not self.newer_epoch and not self._is_over():
            try:
                self._take_events()
                self._advance()
            except Exception as error:  # whatever it is, the ranks must be ended
                self._fail_to_record(error)
        for link in self.links.values():
            link.close()
        if not self.newer_epoch:
            secrets.release(self.request)
        while not self.newer_epoch and not self._record_outcome():
            time.sleep(1)  # the disk is full; the outcome is worth waiting for

    def _open_record(self) -> None:
        for name, text in orders.launch_files(self.request, self.members).items():
            write(os.path.join(self.record.attempt_folder, name), text)
        self.record.save_attempt(self.attempt)
        if self.request["account"]:
            os.chmod(self.record.attempt_folder, 0o1777)  # for the user's own results
        with open(self.record.log, "ab") as log:
            log.truncate(self.attempt["log_bytes"])  # what lies beyond is fetched again

    def _is_over(self) -> bool:
        return self.attempt["phase"] == "end" and self.reached | self.lost == set(self.hosts)

    def _take_events(self) -> None:
        events = []
        try:
            events.append(self.events.get(timeout=TICK_SECONDS))
            while len(events) < 256:
                events.append(self.events.get_nowait())
        except queue.Empty:
            pass
        output = b"".join(self._take(host, event) for host, event in events)
        if output:
            with open(self.record.log, "ab") as log:
                log.write(output)
            self.attempt["log_bytes"] += len(output)
            self.record.save_attempt(self.attempt)

    def _take(self, host: str, event: Json) -> bytes:
        """Act on what a host said. Returns what belongs in the log."""
        kind, patterns = event.get("event"), self.request["patterns"]
        if kind == "output":
            data = bytes.fromhex(event["data"])
            self.attempt["offsets"][host] += len(data)
            self._note(verdict.judge_output(host, data, patterns, self.members))
            self._warn("transport", verdict.judge_transport(data, self.request, self.hosts))
            last_step = self.request.get("stop_at_step")
            if last_step and verdict.has_reached(last_step, data, patterns):
                self.attempt.setdefault("last_step_at", time.time())
            return labelled(host, data) if len(self.launchers) > 1 else data
        if kind == "hello":
            self._greet(host, event)
        elif kind == "reached" and event["phase"] == self.attempt["phase"]:
            self.reached.add(host)
        elif kind == "exit":
            self._note(verdict.judge_exit(host, event, patterns))
            self.usage.note(host, {})
            if event["role"] == "job":
                self.exited.add(host)
        elif kind == "used":
            self.usage.note(host, event)
        elif kind == "results":
            self.attempt["results"] = sorted({*self.attempt["results"], *event["folders"]})
        elif kind == "fault":
            self._note(verdict.failure(verdict.FROM_HOST, host, event["reason"]), even_at_end=True)
        elif kind == "lost":
            self.lost.add(host)
            reason = "its container cannot be reached ({})".format(event["reason"])
            self._note(verdict.failure(verdict.FROM_HOST, host, reason), even_at_end=True)
        elif kind == "superseded":
            self.newer_epoch = event["epoch"]
        return b""

    def _greet(self, host: str, hello: Json) -> None:
        self.greeted.add(host)
        if host == self.hosts[0] and not self.attempt["master"]:
            self.attempt["master"] = {key: hello[key] for key in ("address", "port", "env")}
            self._instruct(self.greeted)
        else:
            self._instruct({host})

    def _note(self, failure: Optional[Json], even_at_end: bool = False) -> None:
        # Processes that glmctl itself is ending are no news.
        expected = self.attempt["phase"] == "end" and not even_at_end
        if failure and not expected and failure not in self.attempt["failures"]:
            self.attempt["failures"].append(failure)

    def _warn(self, topic: str, warning: Optional[str]) -> None:
        """The first on each topic stands."""
        warnings = self.attempt.setdefault("warnings", {})
        if warning and topic not in warnings:
            warnings[topic] = warning
            self.record.update(warning=" Also, ".join(warnings.values()))

    def _advance(self) -> None:
        phase, everyone = self.attempt["phase"], set(self.hosts)
        if phase == "end":
            return
        is_over = phase == "settle" and self.reached == everyone and not self.attempt["failures"]
        self._warn("usage", self.usage.warning(is_over))
        if self.attempt["failures"]:
            self.failed_at = self.failed_at or time.monotonic()
            overdue = time.monotonic() - self.failed_at > LAST_WORDS_SECONDS
            if overdue or phase == "prepare" or (phase == "settle" and self.reached == everyone):
                self._enter("end")
            elif phase == "start" and self.exited == self.launchers:
                self._enter("settle")
        elif self.record.stop_request():
            self.attempt["stopped_by"] = self.record.stop_request()["user"]
            self._enter("end")
        elif time.time() - self.attempt.get("last_step_at", time.time()) > LAST_STEP_SECONDS:
            self._enter("end")
        elif phase == "start":
            if self.exited == self.launchers:
                self._enter("settle")
        elif self.reached == everyone:
            self._enter("start" if phase == "prepare" else "end")

    def _enter(self, phase: str) -> None:
        self.attempt["phase"] = phase
        self.reached.clear()
        try:
            self.record.save_attempt(self.attempt)
        except OSError:
            if phase != "end":  # ranks are ended even where that cannot be written down
                raise
        self._instruct(self.greeted)

    def _instruct(self, hosts: Set[str]) -> None:
        attempt = self.attempt
        if attempt["phase"] == "prepare" and not attempt["master"]:
            return
        for index, host in enumerate(self.hosts):
            if host not in hosts:
                continue
            message: Dict[str, object] = {key: attempt[key] for key in ("key", "phase")}
            message.update(epoch=self.epoch, offset=attempt["offsets"][host])
            if attempt["phase"] == "prepare":
                run = self.record.id
                message["order"] = orders.order_for(run, self.request, attempt, self.members, index)
            self.links[host].send(message)

    def _fail_to_record(self, error: Exception) -> None:
        reason = "its record cannot be kept: {}".format(error)
        self._note(verdict.failure(verdict.FROM_HOST, "", reason))
        if self.attempt["phase"] != "end":
            self._enter("end")

    def _record_outcome(self) -> bool:
        outcome: Json = {"state": "succeeded", "exit_code": 0}
        if self.attempt["failures"]:
            cause = verdict.first_cause(self.attempt["failures"])
            outcome = {key: cause[key] for key in ("reason", "exit_code")}
            outcome.update(state="failed", failed_host=cause["host"] or None)
        if self.attempt["stopped_by"]:
            outcome.update(state="stopped", stopped_by=self.attempt["stopped_by"], exit_code=None)
        try:
            self.record.save_attempt(self.attempt)
            outcome.update((key, self.attempt[key]) for key in ("save_dir", "results"))
            self.record.update(ended=now(), **outcome)
        except ValueError:
            return True  # a damaged record already reads as failed
        except OSError:
            return False
        return True


def labelled(host: str, data: bytes) -> bytes:
    """Each line under its host's name, as pdsh would print it."""
    lines = re.findall(b"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", data)
    text = b"".join(encode(host) + b": " + line for line in lines)
    return text if text.endswith((b"\r", b"\n")) else text + b"\n"
