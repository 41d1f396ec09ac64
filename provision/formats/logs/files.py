"""Reads a log from a file, which may be compressed, or a pipe."""

import gzip
import zlib
from dataclasses import replace
from pathlib import Path

from provision.errors import BadInput, Problem
from provision.formats.logs.model import TrainingLog
from provision.formats.logs.reader import LogReader
from provision.formats.logs.text import BLOCK

_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh91AY": "bzip2",
}


def read_log(path: Path) -> TrainingLog:
    reader = LogReader()
    try:
        with path.open("rb") as file:
            head = file.peek(8)
            for magic, kind in _OTHER_ARCHIVES.items():
                if head.startswith(magic):
                    fix = "Unpack it first. Only gzip is read directly."
                    raise BadInput(Problem(f"this is a {kind} archive", fix, str(path)))
            stream = gzip.GzipFile(fileobj=file) if head.startswith(_GZIP) else file
            while data := stream.read1(BLOCK):  # `read` would lose what precedes a cut
                reader.feed(data)
    except EOFError:
        log = reader.finish()
        return replace(log, notes=[*log.notes, "The gzip file ends early; it was read that far."])
    except (gzip.BadGzipFile, zlib.error) as error:
        problem = Problem(f"the gzip data is damaged: {error}", "Copy the log again.", str(path))
        raise BadInput(problem) from error
    except OSError as error:
        cause = f"cannot read it: {error.strerror}"
        raise BadInput(Problem(cause, "Name a log file that you can read.", str(path))) from error
    return reader.finish()
