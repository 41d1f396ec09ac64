"""Takes one attempt through its phases on all its hosts: prepare, start, settle, end.

All that it knows is saved in attempt.json before it is acted on, so the next supervisor
carries on where this one stopped, and the ranks never notice.
"""

import os
import queue
import time
from typing import Callable, Dict, Optional, Set, Tuple

from . import orders, telemetry, verdict
from .attempt import first_line, labelled, new_attempt
from .files import ROSTER, Json, decode, read_json, write
from .idle_hosts import Usage
from .link import Link
from .progress import Progress
from .records import STEP_KEYS, Record, blank_entry
from .recovery import wish_of
from .term import Term

# After the first sign of failure, the traceback and the other hosts' exits are still on the way.
LAST_WORDS_SECONDS = 2
LAST_STEP_SECONDS = 1  # the line with that step's loss may follow the one with its number
TICK_SECONDS = 0.25
# How long a silent host is dialled again. Without a restart to come, ranks are worth waiting for.
PATIENCE_SECONDS, HASTE_SECONDS = 20, 2
STUCK_SECONDS = 300


class Conductor:
    def __init__(self, record: Record, request: Json, state: Json, term: Term) -> None:
        self.record, self.request, self.state, self.term = record, request, state, term
        self.number, self.hosts = state.get("attempt", 1), state["hosts"]
        self.folder = record.attempt_folder(self.number)
        by_host = {member["host"]: member for member in request["members"]}
        self.members = [by_host[host] for host in self.hosts]
        self.launchers = set(self.hosts if request["run_on"] == "all" else self.hosts[:1])
        self.events: "queue.Queue[Tuple[str, Json]]" = queue.Queue(256)
        self.wish = wish_of(request, state)
        patience, port = (
            HASTE_SECONDS if self.wish["restarts"] else PATIENCE_SECONDS,
            read_json(ROSTER)["ssh_port"],
        )
        self.links = {m["host"]: Link(m, port, self.events, patience) for m in self.members}
        self.greeted: Set[str] = set()
        self.reached: Set[str] = set()
        self.exited: Set[str] = set()
        self.lost: Set[str] = set()
        self.failed_at: Optional[float] = None
        self.checked_at, self.entered_at = 0.0, time.monotonic()
        self.usage = Usage(self.hosts, request["run_on"])

    def conduct(self, resume_point: Callable[[], Json]) -> Json:
        """Returns the attempt, once no rank is left on any host that answers."""
        try:
            for link in self.links.values():
                link.start()
            self.attempt = self.record.attempt(self.number) or new_attempt(
                self.record, self.request, self.state, resume_point()
            )
            kept = self.attempt.setdefault("progress", {})
            self.progress = Progress(
                self.request["patterns"], self.wish, kept, self.hosts, time.monotonic()
            )
            self._guarded(self._open_record)
            while not self._is_over():
                self._guarded(self._take_events)
                self._guarded(self._advance)
            self._guarded(self._save)
            return self.attempt
        finally:
            for link in self.links.values():
                link.close()

    def entry(self) -> Json:
        """This attempt's, for state.json."""
        entry = (self.state.get("attempts") or [blank_entry(1, self.hosts)])[-1]
        resume = self.attempt.get("resume", {})
        steps = {key: self.attempt["progress"].get(key) for key in STEP_KEYS}
        return dict(
            entry, resumed_from=resume.get("path"), resumed_step=resume.get("step"), **steps
        )

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:  # whatever it is, the ranks must be ended
            self._note(verdict.unrecorded(error))
            if self.attempt["phase"] != "end":
                self._enter("end")

    def _save(self) -> None:
        self.term.confirm()
        self.record.save_attempt(self.number, self.attempt)

    def _open_record(self) -> None:
        for name, text in orders.launch_files(self.request, self.members).items():
            write(os.path.join(self.folder, name), text)
        self._save()
        if self.request["account"]:
            os.chmod(self.folder, 0o1777)  # for the user's own results
        with open(self.record.log(self.number), "ab") as log:
            log.truncate(self.attempt["log_bytes"])  # what lies beyond is fetched again
        if self.number > 1 and not self.attempt["log_bytes"]:
            self._log(first_line(self.record, self.state, self.attempt))

    def _log(self, output: bytes) -> None:
        self.term.confirm()
        with open(self.record.log(self.number), "ab") as log:
            log.write(output)
        self.attempt["log_bytes"] += len(output)
        self.record.save_attempt(self.number, self.attempt)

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
            self._log(output)

    def _take(self, host: str, event: Json) -> bytes:
        """Act on what a host said. Returns what belongs in the log."""
        kind, patterns = event.get("event"), self.request["patterns"]
        if kind == "output":
            data = bytes.fromhex(event["data"])
            self.attempt["offsets"][host] += len(data)
            self._note(verdict.judge_output(host, data, patterns, self.members))
            self._warn("transport", verdict.judge_transport(data, self.request, self.hosts))
            self.progress.read(decode(data), time.monotonic())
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
        elif kind == "vitals":
            self.progress.note_vitals(host, event)
        elif kind == "sample":
            self._guarded(lambda: telemetry.store(self.folder, host, event))
        elif kind == "results":
            self.attempt["results"] = sorted({*self.attempt["results"], *event["folders"]})
        elif kind == "fault":
            self._note(verdict.judge_fault(host, event), even_at_end="exit_code" not in event)
        elif kind == "lost":
            self.lost.add(host)
            self._note(verdict.judge_loss(host, event["reason"]), even_at_end=True)
        elif kind == "superseded":
            self.term.yield_to(event["epoch"])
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
            self.attempt.setdefault("failed_at", time.time())

    def _warn(self, topic: str, warning: Optional[str]) -> None:
        """The first on each topic stands."""
        warnings = self.attempt.setdefault("warnings", {})
        if warning and topic not in warnings:
            warnings[topic] = warning
            self.record.update(warning=" Also, ".join(warnings.values()))

    def _watch(self) -> None:
        """Once a second: is it getting on, and is its record still whole?"""
        clock = time.monotonic()
        if clock - self.checked_at < 1 or self.attempt["failures"]:
            return
        self.checked_at, state, entry = clock, self.record.state(), self.entry()
        if (
            state.get("attempts")
            and entry["first_step_at"] != state["attempts"][-1]["first_step_at"]
        ):
            self.term.confirm()
            self.record.update(attempts=[*state["attempts"][:-1], entry])
        if self.attempt["phase"] == "prepare":
            self.progress.read("", clock)  # the job's time has not begun
            return
        self._note(self.progress.divergence())
        hang = self.progress.hang(clock)
        if hang and hang["is_certain"]:
            self._note(hang)
        elif hang:
            self._warn("hang", hang["reason"] + ". `glmctl stop` ends it.")

    def _give_up_on_stuck_hosts(self) -> None:
        """A run that has finished may take hours to keep its results."""
        is_finished = self.attempt.get("is_finished") and not self.attempt["stopped_by"]
        is_timed = self.attempt["phase"] in ("prepare", "end") and not is_finished
        if is_timed and time.monotonic() - self.entered_at > STUCK_SECONDS:
            reason = "it is stuck, most likely on a mount that hangs"
            for host in sorted(set(self.hosts) - self.reached - self.lost):
                self.lost.add(host)
                self._note(
                    verdict.failure(verdict.LOST, "host_unfit", host, reason), even_at_end=True
                )

    def _advance(self) -> None:
        phase, everyone = self.attempt["phase"], set(self.hosts)
        self._give_up_on_stuck_hosts()
        if phase == "end":
            return
        self._watch()
        is_over = phase == "settle" and self.reached == everyone and not self.attempt["failures"]
        self._warn("usage", self.usage.warning(is_over))
        if self.attempt["failures"]:
            self.failed_at = self.failed_at or time.monotonic()
            overdue = time.monotonic() - self.failed_at > LAST_WORDS_SECONDS
            is_settled = phase == "settle" and self.reached == everyone
            if overdue or self.lost or phase == "prepare" or is_settled:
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
        if phase == "end":  # what goes wrong from here on is no reason to train again
            self.attempt["is_finished"] = not self.attempt["failures"]
        self.attempt["phase"], self.entered_at = phase, time.monotonic()
        self.reached.clear()
        try:
            self._save()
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
            message.update(epoch=self.term.epoch, offset=attempt["offsets"][host])
            if attempt["phase"] == "prepare":
                run = self.record.id
                message["order"] = orders.order_for(run, self.request, attempt, self.members, index)
            self.links[host].send(message)
