"""The one-replica service that assigns hosts, one run to a host, and starts attempts."""

import os
import sys
import time
from contextlib import suppress
from typing import Dict, List, Set

from .conductor import Conductor
from .files import HOST, ROSTER, read_json
from .records import FINAL_STATES, Record, now, run_ids

TICK_SECONDS = 0.1


def supervise() -> None:
    root = read_json(HOST)["records"]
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


class Supervisor:
    def __init__(self, root: str, epoch: int) -> None:
        self.root, self.epoch = root, epoch
        self.conductors: Dict[str, Conductor] = {}
        self.finished: Set[str] = set()

    def is_newest(self) -> bool:
        newer = max((conductor.newer_epoch for conductor in self.conductors.values()), default=0)
        if newer and newer not in _epochs(self.root):
            claim_epoch(self.root, newer)  # a host remembers other records; outbid them next time
        return not newer and max(_epochs(self.root), default=0) == self.epoch

    def tick(self) -> None:
        for run, conductor in list(self.conductors.items()):
            if not conductor.is_alive() and not conductor.newer_epoch:
                del self.conductors[run]
        known = self.finished | set(self.conductors)
        records = [Record(self.root, run) for run in run_ids(self.root) if run not in known]
        # Runs that hold hosts are picked up before any host is given away.
        for step in (self._pick_up, self._assign):
            for record in records:
                if record.id not in self.finished and record.id not in self.conductors:
                    try:
                        step(record)
                    except (KeyError, TypeError, ValueError) as error:
                        self._give_up(record, error)
                    except OSError as error:
                        print("{}: {}".format(record.id, error), file=sys.stderr)

    def _pick_up(self, record: Record) -> None:
        state = record.state()
        if state.get("state") in FINAL_STATES:
            self.finished.add(record.id)
        elif state.get("state") == "running":
            self._conduct(record, state["hosts"])

    def _assign(self, record: Record) -> None:
        stop = record.stop_request()
        if stop:
            record.update(state="stopped", stopped_by=stop["user"], ended=now(), reason=None)
            return
        hosts = [member["host"] for member in record.request()["members"]]
        holders = sorted(run for run, c in self.conductors.items() if set(c.hosts) & set(hosts))
        if holders:
            record.update(state="queued", reason="its hosts are held by " + ", ".join(holders))
        else:
            record.update(state="running", hosts=hosts, started=now(), reason=None)
            self._conduct(record, hosts)

    def _conduct(self, record: Record, hosts: List[str]) -> None:
        conductor = Conductor(record, hosts, self.epoch, read_json(ROSTER))
        self.conductors[record.id] = conductor
        conductor.start()

    def _give_up(self, record: Record, error: Exception) -> None:
        self.finished.add(record.id)
        try:
            reason = "its record cannot be read: {}".format(error)
            record.update(state="failed", reason=reason, ended=now())
        except (OSError, ValueError):
            print("{}: {}".format(record.id, error), file=sys.stderr)
