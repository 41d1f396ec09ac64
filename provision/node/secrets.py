"""Secrets stay in memory: in /dev/shm, for root alone, and only while a run needs them."""

import os
import re
from contextlib import suppress
from typing import Dict, Iterable, List

from . import peers
from .files import Json, dumps, loads, read, write

VAULT = "/dev/shm/.glmctl"
MASK = b"***"
SHORTEST_LINE = 4  # of a secret with several; a lone brace is no secret


def _path(name: str) -> str:
    return os.path.join(VAULT, os.path.basename(name))


def keep(name: str, values: Json) -> None:
    os.makedirs(VAULT, mode=0o700, exist_ok=True)
    write(_path(name), dumps(values), mode=0o600)


def kept(name: str) -> Dict[str, str]:
    data = read(_path(name))
    if data is None:
        raise OSError("the run's secrets are gone, as the container was restarted; launch again")
    return loads(data)


def forget(name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_path(name))


def hand_over(name: str) -> None:
    peers.answer(dumps(kept(name)))


def release(request: Json) -> None:
    """Have the container that took the request forget its secrets."""
    if request.get("secrets"):
        with suppress(OSError):  # then it is down, and has forgotten already
            peers.ask(request["desk"], "forget", request["token"])


class Masker:
    """Hides values in a stream, also where they are split between chunks."""

    def __init__(self, values: Iterable[str]) -> None:
        whole = [os.fsencode(value) for value in values if value]
        # pdsh puts a host's name before each line, so lines count on their own too.
        lines = [line.strip() for value in whole for line in value.splitlines()]
        self.parts: List[bytes] = whole + [line for line in lines if len(line) >= SHORTEST_LINE]
        longest_first = sorted(set(self.parts), key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(re.escape, longest_first)) or b"(?!)")
        self.held = b""

    def feed(self, data: bytes) -> bytes:
        data = self.held + data
        cut = len(data) - max((_overlap(data, part) for part in self.parts), default=0)
        for found in self.pattern.finditer(data):
            if found.start() < cut < found.end():
                cut = found.start()
        self.held = data[cut:]
        return self.masked(data[:cut])

    def masked(self, data: bytes) -> bytes:
        return self.pattern.sub(MASK, data)


def _overlap(data: bytes, part: bytes) -> int:
    """How much of the end of `data` could be the beginning of `part`."""
    start = data.find(part[:1], max(0, len(data) - len(part) + 1))
    while start >= 0 and not part.startswith(data[start:]):
        start = data.find(part[:1], start + 1)
    return len(data) - start if start >= 0 else 0
