"""Compression, for as long as the stream itself shows that it is faster."""

import gzip
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from time import perf_counter

from provision.image.parcels import BLOCK_BYTES, Packer

WORKERS = min(8, max(1, (os.cpu_count() or 1) // 2))  # SSH needs a core too
FAST_BYTES_PER_SECOND = 75e6  # half of what one core of a host gunzips
GAIN = 1.2  # a near tie is not worth the hosts' time
_SMALL_BYTES = 8 << 20  # packed sooner than a pace is measured
_SAMPLE_BYTES = 32 << 10
_LONGEST_REST = 32  # in stretches


def packer_for(size: int) -> Packer:
    return packed if size < _SMALL_BYTES else _Pacer().frames


def _choices() -> Generator[bool, float, None]:
    """Whether to pack the next stretch, given the pace of the last in unpacked bytes.

    A slow engine or busy cores hold a stream up just as a slow link does, so only a trial tells
    whether packing helps. Plain counts at its best, and the loser is tried again ever more rarely.
    """
    best_plain, rest, run = 0.0, 1, 8
    while True:
        for _ in range(rest):
            best_plain = max(best_plain, (yield False))
        if best_plain < FAST_BYTES_PER_SECOND:
            wins = 0
            while wins < run and (yield True) >= GAIN * best_plain:
                wins += 1
            rest = 1 if wins > 1 else min(4 * rest, _LONGEST_REST)  # buffers can fake one win
            run = max(run, 2 * wins)


class _Pacer:
    """Times one stream in stretches, which run on from one parcel to the next."""

    def __init__(self) -> None:
        self._choices = _choices()
        self._packs = next(self._choices)
        self._bytes, self._seconds = 0, 0.0

    def frames(self, blocks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
        rest = iter(blocks)
        for block in rest:
            began = perf_counter()
            yield from (packed if self._packs else plain)(self._stretch(chain([block], rest)))
            self._seconds += perf_counter() - began
            if self._is_stretch_over:
                self._packs = self._choices.send(self._bytes / self._seconds)
                self._bytes, self._seconds = 0, 0.0

    def _stretch(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._bytes += len(block)
            yield block
            if self._is_stretch_over:
                return

    @property
    def _is_stretch_over(self) -> bool:
        return self._bytes >= BLOCK_BYTES * (4 * WORKERS if self._packs else 3)


def plain(blocks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    return (("plain", block) for block in blocks)


def packed(blocks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    ahead: deque[Future[tuple[str, bytes]]] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        for block in blocks:
            ahead.append(pool.submit(_smaller, block))
            if len(ahead) > WORKERS:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _smaller(block: bytes) -> tuple[str, bytes]:
    starts = range(0, len(block), 16 * _SAMPLE_BYTES)
    sample = b"".join(block[start : start + _SAMPLE_BYTES] for start in starts)
    if len(gzip.compress(sample, 1)) > 0.95 * len(sample):
        return "plain", block
    return "gzip", gzip.compress(block, 1)
