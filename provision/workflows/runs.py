"""`runs`, `logs` and `stop`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace

from provision.errors import BadInput, GlmctlError, Problem
from provision.health.causes.failures import LastAttempt, findings_of_run
from provision.remote import Fleet, Trust
from provision.runs.desk import Desk, open_desk
from provision.runs.run import Run, run_id
from provision.runs.stop import stop_runs, sweep, sweep_after
from provision.spec import Inventory
from provision.workflows.desk import connected_desk

log = logging.getLogger(__name__)

Output = Callable[[bytes], object]


def discard(_: bytes) -> None:
    pass


def runs(inventory: Inventory, *, trust: Trust | None = None) -> list[Run]:
    """Everybody's, newest first."""
    with connected_desk(inventory, trust) as desk:
        return desk.runs()


def logs(
    inventory: Inventory,
    run: str | None = None,
    *,
    output: Output = discard,
    follow: bool = True,
    trust: Trust | None = None,
) -> Run:
    """Pass a run's output to `output`: until the run ends, or without `follow` what there is."""
    with connected_desk(inventory, trust) as desk:
        found = desk.pick(run)
        return follow_run(desk, found, output, to_the_end=follow)


def stop(
    inventory: Inventory,
    run: str | None = None,
    *,
    dry_run: bool = False,
    confirm: Callable[[Run | None], bool] | None = None,
    trust: Trust | None = None,
) -> Run:
    """Returns once no rank is left. A run that is over keeps its state.

    `confirm` is asked about another's run, and with None about one whose record is out of reach.
    """
    with Fleet(trust) as fleet, ExitStack() as stack:
        try:
            desk = stack.enter_context(open_desk(inventory, fleet, trust))
        except BadInput as error:
            if run is None or dry_run or not (confirm and confirm(None)):
                raise
            sweep(inventory, fleet, run_id(run), [node.name for node in inventory.nodes])
            cause = "its ranks are ended on the hosts that answer, but its record is out of reach"
            done = Problem(cause, "Run `glmctl swarm up`.", run_id(run))
            raise GlmctlError(*error.problems, done) from error
        found = desk.pick(run)
        if dry_run:
            return found
        has_recovered = found.state == "recovering" or found.attempt > 1
        if not found.is_over:
            if not desk.owns(found) and not (confirm and confirm(found)):
                cause = f"{found.id} was launched by {found.launcher}"
                raise BadInput(Problem(cause, "To stop it all the same, add --yes."))
            [found] = stop_runs(desk, [found])
        problems = sweep_after(inventory, fleet, found, has_recovered)
    if not found.is_over:
        cause = "its ranks are ended, but the supervisor does not answer to record that"
        problems.append(Problem(cause, "Run `glmctl swarm up`.", found.id))
    if problems:
        raise GlmctlError(*problems)
    return found


def follow_run(
    desk: Desk, run: Run, output: Output, to_the_end: bool = True, offset: int = 0
) -> Run:
    """Passes the run's output on, and returns the run with what its last attempt explains."""
    last = LastAttempt()

    def scanned(data: bytes) -> None:
        output(data)
        last.feed(data)

    try:
        run = desk.follow(run, scanned, to_the_end, offset)
    except KeyboardInterrupt:
        log.info(
            "\n%s goes on. Follow it with `glmctl logs %s`, or end it with `glmctl stop %s`.",
            *[run.id] * 3,
        )
        raise
    members = list(desk.members.values())
    if run.state == "failed":
        with suppress(GlmctlError):  # its record may be what is damaged
            members = desk.request(run)["members"]
    return replace(
        run, findings=[asdict(found) for found in findings_of_run(run, last.scan, members)]
    )
