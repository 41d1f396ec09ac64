"""Packed rows, seen as a sequence of steps."""

from collections.abc import Iterator, Sequence
from operator import eq
from typing import overload

from provision.formats.logs.model import Step
from provision.formats.logs.packed import Packed, Row


class Steps(Sequence[Step]):
    """A row is (step, ms, loss, reach, samples_per_s, attempt).

    `reach` is the distance to the row before. A line covers no more than its attempt's log
    interval, which is known only at the end; with no attempt, it covers its whole reach.
    """

    def __init__(self, rows: Packed, intervals: Sequence[int] = ()) -> None:
        self._rows = rows
        self._intervals = intervals

    def _step(self, row: Row) -> Step:
        step, ms, loss, reach, rate, attempt = row
        span = reach if attempt is None else min(reach, self._intervals[attempt])
        return Step(step, ms, loss, span, rate)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Step]:
        return map(self._step, self._rows)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return self._step(self._rows[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self)} steps from {self[:3]}>"
