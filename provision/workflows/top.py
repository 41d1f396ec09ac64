"""`top`: how a run and its hosts stand."""

from collections.abc import Iterator, Mapping
from typing import Any

from provision.formats.logs import LogReader, TrainingLog
from provision.remote import Trust
from provision.report.glance import Glance, glance_at
from provision.runs.desk import Desk
from provision.runs.run import Run
from provision.runs.telemetry import fetch_samples
from provision.spec import Inventory
from provision.workflows.desk import connected_desk

TAIL_BYTES = (1 << 16, 1 << 20)  # the second for a job that prints much between its steps
REFRESH_SECONDS = 2


def top(
    inventory: Inventory,
    run: str | None = None,
    *,
    follow: bool = False,
    trust: Trust | None = None,
) -> Iterator[Glance]:
    """One glance; or, with `follow`, one every few seconds until the run is over."""
    with connected_desk(inventory, trust) as desk:
        found = desk.pick(run)
        request = desk.request(found)
        while True:
            yield (glance := _glance(desk, found, request))
            if not follow or glance.is_over:
                return
            found, _ = desk.read(found, None, wait=REFRESH_SECONDS)


def _glance(desk: Desk, run: Run, request: Mapping[str, Any]) -> Glance:
    log = TrainingLog()
    for size in TAIL_BYTES if run.attempts else ():
        run, tail = desk.read(run, -size, wait=0)
        reader = LogReader()
        reader.feed(tail)
        log = reader.finish()
        if log.steps or len(tail) < size:
            break
    return glance_at(run, log, fetch_samples(desk, run, request, None), request["hardware"])
