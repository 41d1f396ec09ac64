"""A list of rows that takes a few bytes for each."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

PAGE = 2048

Row = tuple[Any, ...]
_Column = bytes | range | tuple[Any]


class Packed:
    """A gigabyte of log holds eight million steps, which is too many even for arrays of doubles.

    Logs print few digits, so compressed decimal text is less than half that size, and exact.
    """

    def __init__(self) -> None:
        self._pages: list[list[_Column]] = []
        self._tail: list[Row] = []
        self._opened: tuple[int, list[Row]] | None = None

    def append(self, row: Row) -> None:
        self._tail.append(row)
        if len(self._tail) == 2 * PAGE:  # one page stays loose, so that popping cannot thrash
            self._pages.append([_pack(column) for column in zip(*self._tail[:PAGE], strict=True)])
            del self._tail[:PAGE]

    def drop_from(self, key: int) -> None:
        """Removes the last rows, as long as their first value is `key` or more."""
        while self._tail and self._tail[-1][0] >= key:
            self._tail.pop()
            if not self._tail and self._pages:
                self._tail, self._opened = list(_rows(self._pages.pop())), None

    def __len__(self) -> int:
        return len(self._pages) * PAGE + len(self._tail)

    def __iter__(self) -> Iterator[Row]:
        for page in self._pages:
            yield from _rows(page)
        yield from self._tail

    def __getitem__(self, index: int) -> Row:
        index = range(len(self))[index]
        page, offset = divmod(index, PAGE)
        if page >= len(self._pages):
            return self._tail[index - len(self._pages) * PAGE]
        if not self._opened or self._opened[0] != page:
            self._opened = page, list(_rows(self._pages[page]))
        return self._opened[1][offset]


def _pack(values: Row) -> _Column:
    first, second = values[:2]
    if values.count(first) == PAGE:
        return (first,)
    if isinstance(first, int) and isinstance(second, int) and first < second:
        even = range(first, first + PAGE * (second - first), second - first)
        if values == tuple(even):
            return even
    return zlib.compress(json.dumps(values, separators=(",", ":")).encode(), 1)


def _unpack(column: _Column) -> Iterable[Any]:
    if isinstance(column, bytes):
        values: list[Any] = json.loads(zlib.decompress(column))
        return values
    return column if isinstance(column, range) else repeat(column[0], PAGE)


def _rows(page: list[_Column]) -> Iterator[Row]:
    return zip(*map(_unpack, page), strict=True)
