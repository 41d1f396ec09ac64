"""The one-replica service that assigns hosts, one run to a host, and starts attempts."""

import os
import sys
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Callable, Dict, List, Set

from . import accounts, peers, secrets
from .code_store import Store
from .conductor import Conductor
from .files import HOST, ROSTER, Json, read_json
from .queueing import Waiting, assign
from .records import FINAL_STATES, Record, now, run_ids

TICK_SECONDS = 0.1
UNREADABLE_SECONDS = 60


def supervise() -> None:
    host = read_json(HOST)
    root = host["records"]
    accounts.enrol(host["custodian"])
    accounts.assume(host["custodian"])
    if host["as_login"]:  # presets fill it as their user
        os.makedirs(root + "/data-cache", exist_ok=True)
        with suppress(PermissionError):
            os.chmod(root + "/data-cache", 0o1777)
    supervisor = Supervisor(root, claim_epoch(root))
    while supervisor.is_newest():
        supervisor.tick()
        time.sleep(TICK_SECONDS)
    sys.exit("a newer supervisor has taken over")


def _epochs(root: str) -> List[int]:
    return [int(name) for name in os.listdir(root + "/epochs") if name.isdigit()]


def claim_epoch(root: str, at_least: int = 0) -> int:
    """Two supervisors may briefly coexist. Hosts obey only the one with the higher number."""
    os.makedirs(root + "/epochs", exist_ok=True)
    while True:
        older = _epochs(root)
        # From the clock too, so that numbers keep rising when the records move or are wiped.
        epoch = max([int(time.time()), at_least, *older]) + 1
        try:
            os.mkdir("{}/epochs/{}".format(root, epoch))
        except FileExistsError:
            continue
        for number in sorted(older)[:-8]:
            with suppress(FileNotFoundError):  # a rival was first
                os.rmdir("{}/epochs/{}".format(root, number))
        return epoch


def _waiting(run: str, request: Json) -> Waiting:
    hosts = [member["host"] for member in request["members"]]
    return Waiting(run, int(request["priority"]), int(request["nodes"]), hosts)


def _await(member: Json, run: str) -> None:
    """Until the host answers, or leaves the cluster. What is left of the run there is ended."""
    while any(other["host"] == member["host"] for other in read_json(ROSTER)["members"]):
        try:
            peers.ask(member, "sweep", run)
            return
        except OSError:
            time.sleep(2)


class Supervisor:
    def __init__(self, root: str, epoch: int) -> None:
        self.root, self.epoch = root, epoch
        self.conductors: Dict[str, Conductor] = {}
        self.finished: Set[str] = set()
        self.lost: Dict[str, threading.Thread] = {}
        self.unreadable_since: Dict[str, float] = {}
        self.queue: "OrderedDict[str, Json]" = OrderedDict()  # requests, the oldest first

    def is_newest(self) -> bool:
        newer = max((conductor.newer_epoch for conductor in self.conductors.values()), default=0)
        if newer and newer not in _epochs(self.root):
            claim_epoch(self.root, newer)  # a host remembers other records; outbid them next time
        return not newer and max(_epochs(self.root), default=0) == self.epoch

    def tick(self) -> None:
        ended = [
            run for run, c in self.conductors.items() if not c.is_alive() and not c.newer_epoch
        ]
        for run in ended:
            self._set_lost_hosts_aside(self.conductors.pop(run))
        known = self.finished | set(self.conductors)
        # Runs that hold hosts are picked up before any host is given away.
        for run in run_ids(self.root):
            if run not in known:
                self._guarded(Record(self.root, run), self._look_at)
        if not self._may_miss_a_run():
            self._assign()
        if ended:
            requests = [*self.queue.values(), *(c.request for c in self.conductors.values())]
            with suppress(OSError, ValueError):
                Store(self.root).prune(r["code"]["snapshot"] for r in requests if r["code"])

    def _guarded(self, record: Record, step: Callable[[Record], None]) -> None:
        """One run's trouble must not stop the others."""
        try:
            step(record)
            self.unreadable_since.pop(record.id, None)
        except (KeyError, TypeError, ValueError) as error:
            self._give_up(record, error)
        except OSError as error:
            self.unreadable_since.setdefault(record.id, time.monotonic())
            print("{}: {}".format(record.id, error), file=sys.stderr)

    def _may_miss_a_run(self) -> bool:
        """A record that cannot be read just now may be of a run that holds hosts."""
        times = (since for run, since in self.unreadable_since.items() if run not in self.queue)
        return any(time.monotonic() - since < UNREADABLE_SECONDS for since in times)

    def _set_lost_hosts_aside(self, conductor: Conductor) -> None:
        """Else a dead host, being always free, would fail every run in the queue."""
        for member in conductor.members:
            if member["host"] in conductor.lost:
                waiter = threading.Thread(
                    target=_await, args=(member, conductor.record.id), daemon=True
                )
                self.lost[member["host"]] = waiter
                waiter.start()

    def _look_at(self, record: Record) -> None:
        request, state = self.queue.pop(record.id, None), record.state()
        if state.get("state") in FINAL_STATES:
            self.finished.add(record.id)
        elif state.get("state") == "running":
            self._conduct(record, state["hosts"])
        elif record.stop_request():
            secrets.release(record.request())
            user = record.stop_request()["user"]
            record.update(state="stopped", stopped_by=user, ended=now(), reason=None)
        else:
            request = request or record.request()
            _waiting(record.id, request)  # a damaged request fails here, on its own
            self.queue[record.id] = request

    def _assign(self) -> None:
        held = {host: run for run, c in self.conductors.items() for host in c.hosts}
        lost = {host for host, waiter in self.lost.items() if waiter.is_alive()}
        starts, reasons = assign([_waiting(*item) for item in self.queue.items()], held, lost)

        def act(record: Record) -> None:
            if record.id in reasons:
                record.update(state="queued", reason=reasons[record.id])
            else:
                record.update(state="running", hosts=starts[record.id], started=now(), reason=None)
                del self.queue[record.id]
                self._conduct(record, starts[record.id])

        for run in list(self.queue):
            self._guarded(Record(self.root, run), act)

    def _conduct(self, record: Record, hosts: List[str]) -> None:
        conductor = Conductor(record, hosts, self.epoch, read_json(ROSTER))
        self.conductors[record.id] = conductor
        conductor.start()

    def _give_up(self, record: Record, error: Exception) -> None:
        self.finished.add(record.id)
        self.queue.pop(record.id, None)
        try:
            reason = "its record cannot be read: {}".format(error)
            record.update(state="failed", reason=reason, ended=now())
        except (OSError, ValueError):
            print("{}: {}".format(record.id, error), file=sys.stderr)
