"""Reads a log from a file, which may be compressed, or a pipe."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from provision.errors import BadInput, Problem
from provision.formats.logs.model import TrainingLog
from provision.formats.logs.reader import LogReader
from provision.formats.logs.text import BLOCK

_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    "zip": rb"PK\x03\x04",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bzip2": rb"BZh\d1AY",
    "tar": rb"(?s).{257}ustar[ \0]",  # its logs would pass for one that restarts
}


def pieces_of(file: io.BufferedReader) -> Iterator[bytes]:
    """Unpacked if it is gzip. Raises EOFError where that is cut short, after what precedes it."""
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    try:
        head = stream.read1(BLOCK)  # `read` would lose what precedes a cut
        for kind, magic in _OTHER_ARCHIVES.items():
            if re.match(magic, head):
                cause = f"this is a {kind} archive, and only gzip is read directly"
                raise BadInput(Problem(cause, "Unpack it first.", str(file.name)))
        yield head
        yield from iter(lambda: stream.read1(BLOCK), b"")
    except (gzip.BadGzipFile, zlib.error) as error:
        cause = f"the gzip data is damaged: {error}"
        raise BadInput(Problem(cause, "Copy the log again.", str(file.name))) from error


def read_log(path: Path) -> TrainingLog:
    reader = LogReader()
    try:
        with path.open("rb") as file:
            for data in pieces_of(file):
                reader.feed(data)
    except EOFError:
        log = reader.finish()
        return replace(log, notes=[*log.notes, "The gzip file ends early; it was read that far."])
    except OSError as error:
        cause = f"cannot read it: {error.strerror}"
        raise BadInput(Problem(cause, "Name a log file that you can read.", str(path))) from error
    return reader.finish()
