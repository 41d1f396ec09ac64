"""Compression, where the link is slower than the compressor and the bytes do shrink."""

import gzip
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from provision.image.staging import Blob, Staged
from provision.remote import Host

WORKERS = min(8, max(1, (os.cpu_count() or 1) // 2))  # SSH needs a core too
GUNZIP_BYTES_PER_SECOND = 150e6  # on one core of a host
MARGIN = 2  # a near tie is not worth the hosts' time
_SMALL_BYTES = 8 << 20  # packed sooner than the link is measured
_SAMPLE_BYTES = 32 << 10
_PROBE_BYTES = 2 << 20
_PROBE_SECONDS = 0.75


def packing_pays(staged: Staged, layers: Sequence[Blob], host: Host) -> bool:
    largest = max(layers, key=lambda blob: blob.size, default=None)
    if not largest or sum(blob.size for blob in layers) < _SMALL_BYTES:
        return True
    sample = next(staged.read(largest, 1 << 20))
    began = time.perf_counter()
    gzip.compress(sample, 1)
    compressor = WORKERS * len(sample) / (time.perf_counter() - began)
    return is_slower(host, min(compressor, GUNZIP_BYTES_PER_SECOND) / MARGIN)


def is_slower(host: Host, bytes_per_second: float) -> bool:
    """Of its link, at its best: a busy moment, or a stream's own pace, would look slow too."""
    deadline = time.perf_counter() + _PROBE_SECONDS
    while time.perf_counter() < deadline:
        with host.start("cat >/dev/null") as sink:
            began = time.perf_counter()
            sink.feed([bytes(_PROBE_BYTES)])
            sink.finish()
            if _PROBE_BYTES / (time.perf_counter() - began) >= bytes_per_second:
                return False
    return True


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
