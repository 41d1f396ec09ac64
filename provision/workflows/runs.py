"""`launch`, `runs`, `logs` and `stop`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from provision.errors import GlmctlError, Problem
from provision.jobs import Launch, resolve_job
from provision.remote import Fleet, Trust
from provision.runs.desk import Desk, open_desk
from provision.runs.request import make_request
from provision.runs.run import Run
from provision.runs.stop import stop_runs
from provision.spec import Inventory

log = logging.getLogger(__name__)

Output = Callable[[bytes], object]


@contextmanager
def _desk(inventory: Inventory, trust: Trust | None) -> Iterator[Desk]:
    with Fleet(trust) as fleet, open_desk(inventory, fleet) as desk:
        yield desk


def launch(
    inventory: Inventory, what: Launch, *, output: Output | None = None, trust: Trust | None = None
) -> Run:
    """Submit a run. With `output`, follow it to its end; without, return at once."""
    job = resolve_job(inventory, what)
    with _desk(inventory, trust) as desk:
        run = desk.submit(make_request(inventory, job, desk))
        if output is None:
            return run
        log.info("%s: %s. Ctrl-C stops following it, not the run.", run.id, job.name)
        return _follow(desk, run, output)


def launch_request(
    inventory: Inventory, what: Launch, *, trust: Trust | None = None
) -> dict[str, Any]:
    """The very request that `launch` would submit."""
    job = resolve_job(inventory, what)
    with _desk(inventory, trust) as desk:
        return make_request(inventory, job, desk)


def runs(inventory: Inventory, *, trust: Trust | None = None) -> list[Run]:
    with _desk(inventory, trust) as desk:
        return desk.runs()


def logs(
    inventory: Inventory,
    run: str | None,
    output: Output,
    *,
    follow: bool = True,
    trust: Trust | None = None,
) -> Run:
    with _desk(inventory, trust) as desk:
        found = desk.pick(run)
        return _follow(desk, found, output) if follow else desk.follow(found, output, False)


def stop(
    inventory: Inventory,
    run: str | None = None,
    *,
    dry_run: bool = False,
    trust: Trust | None = None,
) -> Run:
    """Returns once no rank is left. A run that is over stays as it is."""
    with _desk(inventory, trust) as desk:
        found = desk.pick(run)
        if found.is_over or dry_run:
            return found
        [stopped] = stop_runs(desk, [found])
    if stopped.state == "stopped" and stopped.reason:
        fix = "Its ranks there end with the next run on that host, or with its container."
        raise GlmctlError(
            Problem(f"{found.id} is stopped, but {stopped.reason}", fix, stopped.failed_host or "")
        )
    return stopped


def _follow(desk: Desk, run: Run, output: Output) -> Run:
    try:
        return desk.follow(run, output)
    except KeyboardInterrupt:
        log.info(
            "\n%s goes on. Follow it with `glmctl logs %s`, or end it with `glmctl stop %s`.",
            *[run.id] * 3,
        )
        raise
