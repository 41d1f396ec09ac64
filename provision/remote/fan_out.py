"""The same work on many hosts at once."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from provision.errors import GlmctlError, Problem
from provision.remote.failures import merged, problems_of

WIDTH = 64

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass
class Outcome(Generic[Value]):
    values: dict[str, Value] = field(default_factory=dict)
    failures: dict[str, list[Problem]] = field(default_factory=dict)

    @property
    def problems(self) -> list[Problem]:
        return merged(problem for problems in self.failures.values() for problem in problems)

    def or_raise(self, kind: type[GlmctlError] = GlmctlError) -> dict[str, Value]:
        if self.failures:
            raise kind(*self.problems)
        return self.values


def fan_out(
    items: Mapping[str, Item], work: Callable[[Item], Value], width: int = WIDTH
) -> Outcome[Value]:
    outcome: Outcome[Value] = Outcome()
    pool = ThreadPoolExecutor(width)
    try:
        for host, future in {host: pool.submit(work, item) for host, item in items.items()}.items():
            try:
                outcome.values[host] = future.result()
            except Exception as error:
                outcome.failures[host] = problems_of(error, host)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return outcome
