import shlex
import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from provision.cli.options import Context, DryRun, Json, with_context
from provision.cli.output import show_json, show_next, show_problems, tell

if TYPE_CHECKING:
    from provision.workflows.transfer import Forwarding

SIDE = "A path here, HOST:PATH in one container, or :PATH in all."


@with_context
def cp(
    context: Context,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SIDE)],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="The other side.")],
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Copy a file or folder between this machine and one container, or all."""
    from rich.filesize import decimal

    from provision.spec import fold_hosts
    from provision.workflows.transfer import copy

    result = copy(context.inventory, source, target, dry_run=dry_run, trust=context.trust)
    if as_json:
        show_json(result)
    else:
        alike = defaultdict(list)
        for done in result.copies:
            alike[done.files, done.bytes, done.target].append(done.host)
        for (files, size, path), names in alike.items():
            hosts, verb = fold_hosts(names), "Would copy" if dry_run else "Copied"
            way = f"from {hosts} to {path}" if result.is_fetch else f"to {hosts}:{path}"
            print(f"{verb} {files} file{'s' * (files != 1)} ({decimal(size)}) {way}")
    show_problems(result.problems)
    if result.problems:
        raise typer.Exit(1)
    if dry_run or not result.is_fetch:
        look = f"exec -- ls -ld {shlex.quote(result.copies[0].target)}"
        if len(result.copies) < len(context.inventory.nodes):
            look = f"shell {shlex.quote(result.copies[0].host)}"
        show_next(context.command(look), dry_run)


@with_context
def forward(
    context: Context,
    port: Annotated[str, typer.Argument(metavar="[LOCAL:]PORT", help="LOCAL 0: any free port.")],
    host: Annotated[
        str | None,
        typer.Argument(metavar="[HOST]", help="Else where your newest run runs, else the first."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Bring a container's port to this machine's loopback, until Ctrl-C."""
    from provision.workflows.transfer import forward

    def ready(found: "Forwarding") -> None:
        tell(f"Forwarding to port {found.port} on {found.host}. Ctrl-C ends it.")
        if as_json:
            show_json(found)
        else:
            print(found.url)
        sys.stdout.flush()

    forward(context.inventory, port, host, ready, trust=context.trust)
