import sys
from collections import defaultdict
from typing import Annotated

import typer

from provision.cli.options import Context, Json, with_context
from provision.cli.output import show_json, show_problems, tell


@with_context
def execute(
    context: Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    on_host: Annotated[
        bool, typer.Option("--on-host", help="On the hosts, not in their containers.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a command in every container. Equal output is printed once."""
    from provision.spec import fold_hosts
    from provision.workflows.execute import execute

    command = [*(words or ()), *context.words]
    answers = execute(context.inventory, command, on_host=on_host, trust=context.trust)
    if as_json:
        show_json(answers)
    else:
        alike = defaultdict(list)
        for answer in answers.results:
            alike[answer.stdout, answer.stderr, answer.exit_code].append(answer.host)
        for (stdout, stderr, code), names in alike.items():
            hosts = fold_hosts(names)
            for text, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
                for line in text.splitlines():
                    print(f"{hosts}: {line}", file=stream, flush=True)
            if code:
                tell(f"{hosts}: exit code {code}")
    show_problems(answers.problems)
    if not answers.ok:
        raise typer.Exit(1)


@with_context
def shell(
    context: Context,
    host: Annotated[str | None, typer.Argument(metavar="[HOST]", help="Else the first.")] = None,
) -> None:
    """Open a shell in one container."""
    from provision.workflows.execute import shell

    raise typer.Exit(shell(context.inventory, host, trust=context.trust))
