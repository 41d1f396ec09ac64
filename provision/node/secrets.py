"""Secrets stay in memory: in /dev/shm, for root alone, and only while a run needs them."""

import glob
import os
import re
from contextlib import suppress
from typing import Dict, Iterable, List

from . import peers
from .files import Json, dumps, loads, read, write

VAULT = "/dev/shm/.glmctl"
_HELD = "held-"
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
    for path in (_path(name), _path(_HELD + name)):
        with suppress(FileNotFoundError):
            os.unlink(path)


def hand_over(token: str) -> None:
    peers.answer(dumps(kept(token if os.path.exists(_path(token)) else _HELD + token)))


def obtain(token: str, holders: List[Json]) -> Json:
    """Each host of a run holds a copy, so that the next attempt needs no particular one."""
    for path in glob.glob(
        _path(_HELD + "*")
    ):  # of runs that could not reach this host at their end
        if path != _path(_HELD + token):
            os.unlink(path)
    errors = []
    for holder in holders:
        try:
            values = loads(peers.ask(holder, "hand_over", token))
        except OSError as error:
            errors.append(error)
        else:
            keep(_HELD + token, values)
            return values
    raise errors[0]


def release(request: Json, holders: List[Json]) -> None:
    def ask_to_forget(holder: Json) -> None:
        with suppress(OSError):  # then it is down, and has forgotten already
            peers.ask(holder, "forget", request["token"])

    if request.get("secrets"):
        from concurrent.futures import ThreadPoolExecutor  # slow, and every session imports this

        with ThreadPoolExecutor(32) as threads:
            list(threads.map(ask_to_forget, holders))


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
