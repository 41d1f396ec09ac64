"""Training text, read by byte offset: a corpus of any size needs no index, cache or memory."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import BinaryIO, Protocol

from . import TrainerError
from .tokens import END_OF_DOCUMENT

BLOCK = 4096
COMPRESSED = (".bz2", ".gz", ".xz", ".zip", ".zst")
JSON_LINES = (".json", ".jsonl", ".ndjson")


class Source(Protocol):
    @property
    def size(self) -> int: ...

    def tokens(self, offset: int) -> Iterator[int]:
        """The tokens from a byte offset to the end, with a mark after each document."""


class Corpus:
    """Sources laid end to end in a ring."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._starts = [0, *accumulate(source.size for source in sources)]
        self.size = self._starts.pop()

    def read(self, offset: int, count: int) -> list[int]:
        index = bisect_right(self._starts, offset) - 1
        offset -= self._starts[index]
        tokens: list[int] = []
        while len(tokens) < count:
            tokens += islice(self._sources[index].tokens(offset), count - len(tokens))
            index, offset = (index + 1) % len(self._sources), 0
        return tokens


@dataclass(frozen=True)
class Literal:
    text: bytes

    @property
    def size(self) -> int:
        return len(self.text)

    def tokens(self, offset: int) -> Iterator[int]:
        yield from memoryview(self.text)[offset:]
        yield END_OF_DOCUMENT


@dataclass(frozen=True)
class TextFile:
    path: Path
    size: int

    def tokens(self, offset: int) -> Iterator[int]:
        with self.path.open("rb") as file:
            file.seek(offset)
            while block := file.read(BLOCK):
                yield from block
        yield END_OF_DOCUMENT


@dataclass(frozen=True)
class JsonLines:
    path: Path
    size: int

    def tokens(self, offset: int) -> Iterator[int]:
        with self.path.open("rb") as file:
            start = file.seek(_line_start(file, offset))
            for line in file:
                if text := self._text(line, start):
                    # Enter the text as far in as the offset is in its line. Otherwise only
                    # the openings of long documents would ever be seen.
                    skip = max(offset - start, 0) * len(text) // len(line)
                    yield from Literal(text).tokens(skip)
                start += len(line)

    def _text(self, line: bytes, start: int) -> bytes:
        if line.isspace():
            return b""
        try:
            text: str = json.loads(line)["text"]
            return text.encode(errors="replace")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise TrainerError(
                f'--train-data {self.path}: the line at byte {start} is not {{"text": "..."}}'
            ) from None


def open_corpus(paths: Sequence[Path]) -> Corpus:
    """The text under these paths; with none, the language reference that ships with Python."""
    if not paths:
        from pydoc_data.topics import topics

        return Corpus([Literal(topics[name].encode()) for name in sorted(topics)])

    sources: list[Source] = []
    for path in paths:
        try:
            found = [source for file in _files(path) if (source := _open(file))]
        except OSError as error:
            raise TrainerError(f"--train-data {error.filename}: {error.strerror}") from None
        if not found:
            raise TrainerError(f"--train-data {path}: holds no text")
        sources += found
    return Corpus(sources)


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for name in sorted(os.listdir(path)):  # every host must see the same order
        if not name.startswith("."):
            yield from _files(path / name)


def _open(path: Path) -> Source | None:
    """The file as a source, or None if it holds no text."""
    if path.suffix in COMPRESSED:
        raise TrainerError(f"--train-data {path}: is compressed; unpack it first")
    size = path.stat().st_size
    if not size:
        return None
    source = JsonLines(path, size) if path.suffix in JSON_LINES else TextFile(path, size)
    opening = list(islice(source.tokens(0), BLOCK))
    if isinstance(source, TextFile) and 0 in opening:
        raise TrainerError(f"--train-data {path}: is binary, not UTF-8 text")
    return source if opening else None


def _line_start(file: BinaryIO, offset: int) -> int:
    """Where the line that holds this offset begins."""
    while offset:
        start = file.seek(max(offset - BLOCK, 0))
        if (newline := file.read(offset - start).rfind(b"\n")) >= 0:
            return start + newline + 1
        offset = start
    return 0
