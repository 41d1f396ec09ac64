"""The unit of a plan, and the phases that order them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import docker
from docker.errors import APIError

from provision.cluster.facts import Facts
from provision.remote import Fleet

Want = TypeVar("Want")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Change(ABC):
    """`--dry-run` prints these very objects. Each may be cut off, and planned again."""

    host: str

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def apply(self, fleet: Fleet) -> None: ...

    def engine(self, fleet: Fleet) -> docker.APIClient:
        return fleet[self.host].engine


@dataclass(frozen=True, eq=False)
class Phase(Generic[Want]):
    """Compares one aspect of the cluster with what is wanted, and yields the difference."""

    plan: Callable[[Want, Facts], Iterable[Change]]
    after_all: tuple["Phase[Want]", ...] = ()  # must be done on every host
    after_own: tuple["Phase[Want]", ...] = ()  # must be done on this host
    one_at_a_time: bool = False


def retried(action: Callable[[], Value], seconds: float) -> Value:
    """For requests that a swarm refuses while it is still catching up with the last one."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except APIError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)
