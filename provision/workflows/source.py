"""Whether a command's argument is a run or a file."""

import re
from pathlib import Path


def names_a_run(source: str) -> bool:
    return bool(re.fullmatch(r"(run-)?[0-9]+", source)) and not Path(source).is_file()
