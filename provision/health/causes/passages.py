"""What a log says over several lines, between which other hosts' lines may stand."""

import re
from collections import Counter

from provision.formats.stamps import untimed

_IGNORED = b"Exception ignored "
_FRAME = re.compile(rb"\s|Traceback \(most recent call last\)")
_EXCEPTION = re.compile(rb"[\w.]+(?::|\s*$)")
_ROOT_CAUSE = b"Root Cause (first observed failure)"
_ITS_HOST = re.compile(re.escape(_ROOT_CAUSE) + rb"(?:.*\n){1,8}?.*\bhost +: ([\w.-]{1,253})")
MOST_OPEN = 256  # tracebacks at once


class IgnoredExceptions:
    """Python prints an exception in `__del__` or at exit with its traceback, and carries on."""

    def __init__(self) -> None:
        self._open: Counter[bytes] = Counter()  # by the prefix of their lines

    def lines_in(self, block: bytes) -> set[int]:
        """Where the lines of such tracebacks start."""
        starts: set[int] = set()
        if self._open or _IGNORED in block:
            start = 0
            for line in block.split(b"\n"):
                if line and self._claims(untimed(line)):
                    starts.add(start)
                start += len(line) + 1
        return starts

    def _claims(self, line: bytes) -> bool:
        prefix, opens, _ = line.partition(_IGNORED)
        if opens:
            if len(self._open) < MOST_OPEN:
                self._open[prefix] += 1
            return True
        own = max(filter(line.startswith, self._open), key=len, default=None)
        if own is None:
            return False
        if _FRAME.match(line, len(own)):
            return True
        # Any other line ends it, so that one which was cut short cannot hide a real error.
        self._open -= Counter([own])
        return bool(_EXCEPTION.match(line, len(own)))


def root_cause_hosts(text: bytes) -> set[str]:
    """Those that torchrun's closing summaries name."""
    return {host.decode() for host in _ITS_HOST.findall(text)} if _ROOT_CAUSE in text else set()
