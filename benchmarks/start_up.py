"""`glmctl --help` beside importing its command-line library."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import at_most, medians, seconds


def measure():
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    ours, typer = medians(
        15,
        lambda: seconds(run, [Path(sys.executable).with_name("glmctl"), "--help"]),
        lambda: seconds(run, [sys.executable, "-c", "import typer"]),
    )
    yield at_most(3, "glmctl --help over `import typer`", ours, typer)
