"""Where in the user's code an exception was raised, by the traceback above its line."""

import re
from collections.abc import Iterator
from itertools import islice

from provision.formats.logs.text import LONGEST_RECORD, speaker
from provision.formats.stamps import untimed
from provision.health.causes.sieve import ODD_CLASS

MOST_LINES = 1000  # above an exception, with its prefix
MOST_STRAYS = 8  # what the same host prints in the middle of a traceback

_ERROR = rb"[\w.]{0,200}(?:Error|Exception)(?:: |$)"
_RAISED = re.compile(rb"(?<![\w.])(?:%s|%s)" % (_ERROR, ODD_CLASS.encode()))
_FRAME = re.compile(rb' +File "([^"]+)", line \d+(?:, in .+)?')  # a SyntaxError's has no `in`
# A traceback's header, or the exception of the one before, whatever its class is called.
_TOP = re.compile(rb"(?:\w+ )?Traceback \(|%s|(?:[\w<>]+\.)*[A-Z][a-z]\w*(?:: |$)" % _ERROR)
_LIBRARY = re.compile(rb"(?:site|dist)-packages/|/lib(?:64)?/python\d|/bin/[\w-]+$|^<")


class Places:
    """Looks back only from an exception's line, so that healthy text costs nothing."""

    def __init__(self) -> None:
        self._before = self._block = b""

    def turn_to(self, block: bytes) -> None:
        if block:
            self._before, self._block = self._block, block

    def of(self, line: bytes, position: int) -> bytes | None:
        """The line of the innermost frame outside libraries, or else of the innermost."""
        line = untimed(line)
        raised = _RAISED.search(line)
        frames = list(self._frames(line[: raised.start()], position)) if raised else []
        own = (frame for frame in frames if not _LIBRARY.search(frame[1]))
        return next(own, frames[0]).string if frames else None

    def _frames(self, prefix: bytes, position: int) -> Iterator[re.Match[bytes]]:
        strays, start = 0, len(prefix)
        for line in islice(self._lines_above(prefix, position), MOST_LINES):
            if not line.startswith(prefix):
                continue
            if frame := _FRAME.fullmatch(line, start):
                yield frame
                continue
            rest = line[start:]
            is_quoted_source = not rest[:1].strip()
            strays += not (is_quoted_source or speaker(rest))  # a longer prefix is another's
            if _TOP.match(rest) or strays > MOST_STRAYS:
                return

    def _lines_above(self, prefix: bytes, position: int) -> Iterator[bytes]:
        """Those that hold the prefix, the nearest first."""
        for text, end in ((self._block, position), (self._before, len(self._before))):
            while end > 0 and (found := text.rfind(prefix, 0, end - 1)) >= 0:
                start = text.rfind(b"\n", 0, found) + 1
                line = text[start : min(end, start + LONGEST_RECORD)].partition(b"\n")[0]
                yield untimed(line).rstrip()
                end = start
