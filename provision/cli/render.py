from pathlib import Path
from typing import Annotated

import typer

from provision.cli.options import Context, Json, with_context
from provision.cli.output import show_json


@with_context
def render(
    context: Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the files.")],
    as_json: Json = False,
) -> None:
    """Write hostfile.txt and .deepspeed_env, offline."""
    from provision.workflows.render import render

    files = render(context.inventory, out)
    if as_json:
        show_json({"files": files})
    else:
        print(*files, sep="\n")
