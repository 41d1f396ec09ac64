"""Parse, call, print. Commands import their workflow when they run, so `--help` stays quick."""

import gc
import os
import signal
import sys

import typer

from provision.cli import (
    doctor,
    execute,
    explain,
    image,
    lab,
    launch,
    nettest,
    render,
    report,
    runs,
    swarm,
    top,
    topo,
    transfer,
)
from provision.cli.options import WithWords, root
from provision.cli.output import show_problems
from provision.errors import BadInput, GlmctlError

INTERRUPTED = 130
TIDYING_SECONDS = 5

app = typer.Typer(
    help="From hosts with only SSH and Docker to a multi-node training run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(root)
app.add_typer(lab.app, name="lab")
app.add_typer(image.app, name="image")
app.add_typer(swarm.app, name="swarm")
app.command(cls=WithWords)(render.render)
app.command()(launch.jobs)
app.command(cls=WithWords)(launch.launch)
app.command()(runs.runs)
app.command()(runs.logs)
app.command()(runs.stop)
app.command()(top.top)
app.command()(launch.resume)
app.command("exec", cls=WithWords)(execute.execute)
app.command()(execute.shell)
app.command()(transfer.cp)
app.command()(transfer.forward)
app.command()(doctor.doctor)
app.command()(topo.topo)
app.command()(nettest.nettest)
app.command()(explain.explain)
app.command()(report.report)
app.command()(report.compare)


def _interrupt(*_: object) -> None:
    """Ctrl-C can land while paramiko holds a lock, and tidying up would then wait for ever."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(INTERRUPTED))
    signal.alarm(TIDYING_SECONDS)
    raise KeyboardInterrupt


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # not in a background job
        signal.signal(signal.SIGINT, _interrupt)
    gc.set_threshold(100_000)  # most objects come from imports, and looking through them is in vain
    try:
        app(prog_name="glmctl")
    except GlmctlError as error:
        show_problems(error.problems, unchanged=isinstance(error, BadInput))
        sys.exit(error.exit_code)
    except SystemExit as leaving:
        if leaving.code != INTERRUPTED:
            raise
        sys.stderr.flush()
        os._exit(INTERRUPTED)  # without waiting for threads that are still talking to hosts
    finally:
        gc.freeze()  # likewise at the exit
