"""What a log says over several lines, between which other hosts' lines may stand."""

import re
from collections import Counter
from collections.abc import Callable

from provision.formats.stamps import untimed
from provision.health.causes.cause import Weight
from provision.health.causes.sieve import sift
from provision.node.verdict import ENDING

_IGNORED = b"Exception ignored "
_FRAME = re.compile(rb"\s|Traceback \(most recent call last\)")
_EXCEPTION = re.compile(rb"[\w.]+(?::|\s*$)")
_ROOT_CAUSE = b"Root Cause (first observed failure)"
_ITS_HOST = re.compile(re.escape(_ROOT_CAUSE) + rb"(?:.*\n){1,8}?.*\bhost +: ([\w.-]{1,253})")
_ENDING = ENDING.encode()
_TURN = re.compile(b"(%s|glmctl: attempt (?=\\d))" % re.escape(_ENDING))
_EXITS = b"exits with return code ="
_EXIT_255 = re.compile(rb"(\S+): (?:(ssh exited with exit code)|\[.*\] %s) (?:255|-1)\s*$" % _EXITS)
MOST_OPEN = 256  # tracebacks at once


class IgnoredExceptions:
    """Python prints an exception in `__del__` or at exit with its traceback, and carries on."""

    def __init__(self) -> None:
        self._open: Counter[bytes] = Counter()  # by the prefix of their lines

    def lines_in(self, block: bytes) -> set[int]:
        """Where the lines of such tracebacks start."""
        return _starts(block, self._claims) if self._open or _IGNORED in block else set()

    def _claims(self, line: bytes) -> bool:
        line = untimed(line)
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


class Aftermath:
    """What ranks, their data loaders and pdsh say while glmctl ends them, up to a restart."""

    def __init__(self) -> None:
        self.is_open = False

    def cut_from(self, block: bytes) -> bytes:
        """A line that proves a cause stays: it may have been slow on its way."""
        if not self.is_open and _ENDING not in block:
            return block
        kept = []
        for index, piece in enumerate(_TURN.split(block)):
            if index % 2:
                self.is_open = piece == _ENDING
            elif self.is_open:
                proofs = (hit for hit in sift(piece) if hit.sign.weight == Weight.CAUSE)
                kept += [b"\n" + hit.match.string + b"\n" for hit in proofs]
            else:
                kept.append(piece)
        return b"".join(kept)


class PassedOnExits:
    """ssh exits with 255 where it fails, but also where a rank has called `exit(-1)`."""

    def __init__(self) -> None:
        self._hosts: set[bytes] = set()  # whose launcher has reported that

    def lines_in(self, block: bytes) -> set[int]:
        """Where pdsh's lines about such hosts start."""
        return _starts(block, self._claims) if self._hosts or _EXITS in block else set()

    def _claims(self, line: bytes) -> bool:
        found = _EXIT_255.search(line[:256] + line[256:][-64:]) if b" exit" in line else None
        if not found:
            return False
        host, is_pdshs = found.groups()
        if not is_pdshs:
            self._hosts.add(host)
            return False
        was_reached = host in self._hosts
        self._hosts.discard(host)
        return was_reached


def _starts(block: bytes, claims: Callable[[bytes], bool]) -> set[int]:
    starts, start = set(), 0
    for line in block.split(b"\n"):
        if line and claims(line):
            starts.add(start)
        start += len(line) + 1
    return starts


def root_cause_hosts(text: bytes) -> set[str]:
    """Those that torchrun's closing summaries name."""
    return {host.decode() for host in _ITS_HOST.findall(text)} if _ROOT_CAUSE in text else set()
