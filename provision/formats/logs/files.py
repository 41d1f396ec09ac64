"""Reads a log from a file."""

from pathlib import Path

from provision.errors import BadInput, Problem
from provision.formats.logs.model import TrainingLog
from provision.formats.logs.reader import LogReader


def read_log(path: Path) -> TrainingLog:
    reader = LogReader()
    try:
        reader.feed(path.read_bytes())
    except OSError as error:
        raise BadInput(Problem(str(error.strerror), "Name a log file.", str(path))) from error
    return reader.finish()
