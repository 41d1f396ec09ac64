import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from provision.cli.explain import finding_texts
from provision.cli.options import Context, DryRun, Json, with_context
from provision.cli.output import show_json, show_next, show_problems, show_table, tell
from provision.errors import Problem

if TYPE_CHECKING:
    from provision.runs.run import Run

RunId = Annotated[str | None, typer.Argument(metavar="[RUN]", help="Else your own newest.")]


@with_context
def runs(context: Context, as_json: Json = False) -> None:
    """List the runs, newest first."""
    from provision.spec import fold_hosts
    from provision.workflows.runs import runs

    found = runs(context.inventory, trust=context.trust)
    if as_json:
        show_json(found)
        return
    show_table(
        ("run", "job", "user", "hosts", "submitted", "state", "restarts", "why"),
        (
            (
                r.id,
                r.job,
                r.launcher,
                fold_hosts(r.hosts) or None,
                r.submitted,
                r.state,
                r.restarts,
                r.reason or "",
            )
            for r in found
        ),
    )


@with_context
def logs(
    context: Context,
    run: RunId = None,
    follow: Annotated[bool, typer.Option(help="Go on until the run ends.")] = True,
    exit_status: Annotated[
        bool, typer.Option("--exit-status", help="Exit 1 if the run failed or was stopped.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print a run's output."""
    from provision.workflows.runs import logs

    text = bytearray()
    output = text.extend if as_json else to_stdout
    found = logs(context.inventory, run, output, follow=follow, trust=context.trust)
    if as_json:
        show_json({"run": found, "log": text.decode(errors="replace")})
    show_end(context, found, exit_status)


@with_context
def stop(
    context: Context,
    run: RunId = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Even if it is another's run.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """End a run and all its ranks."""
    from provision.workflows.runs import stop

    def confirm(found: "Run | None") -> bool:
        whose = f"was launched by {found.launcher}" if found else "may be another's"
        return yes or (sys.stdin.isatty() and typer.confirm(f"{run} {whose}. Stop it?", err=True))

    found = stop(context.inventory, run, dry_run=dry_run, confirm=confirm, trust=context.trust)
    if as_json:
        show_json(found)
    elif not found.is_over:
        print(f"Would stop {found.id}.")
    else:
        print(
            f"{found.id} is stopped."
            if found.state == "stopped"
            else f"{found.id} had already {found.state}."
        )
    show_next(context.command("runs"), dry_run)


def show_end(context: Context, run: "Run", exit_status: bool) -> None:
    from provision.health.causes.failures import is_worth_resuming
    from provision.health.finding import Finding

    findings = [Finding(**finding) for finding in run.findings or ()]
    # The record blames the first exit that was seen, which may be fallout.
    is_blamed = not findings or findings[0].host in (None, run.failed_host)
    host = run.failed_host if is_blamed else None
    if run.state == "failed" and exit_status:
        fix = f"Its output is above, and in `{context.command(f'logs {run.id}')}`."
        show_problems([Problem(f"{run.id} failed: {run.reason}", fix, host or "")])
    elif run.state == "failed":
        tell(f"{run.id} failed: {f'{host}: ' if host else ''}{run.reason}")
    elif run.state == "stopped":
        tell(f"{run.id} was stopped by {run.stopped_by}.")
    elif run.state == "succeeded":
        tell(f"{run.id} succeeded. Its record is in {run.folder}.")
    if run.is_over and run.restarts:
        times = "once" if run.restarts == 1 else f"{run.restarts} times"
        tell(f"It restarted {times}; `{context.command(f'explain {run.id}')}` lists the faults.")
    if run.results:
        tell(f"Its results are in {', '.join(run.results)}.")
        source = f"{run.hosts[0]}:" if context.inventory.storage else ":"
        show_next(context.command(f"cp {shlex.quote(source + run.results[-1])} ."))
    elif run.state == "succeeded":
        show_next(context.command("runs"))
    for text in finding_texts(findings):
        tell(f"\n{text}")
    if context.inventory.storage and is_worth_resuming(run):
        show_next(context.command(f"resume {run.id}"))
    if exit_status and run.state in ("failed", "stopped"):
        raise typer.Exit(1)


def to_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def to_stderr(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()
