"""What many hosts say alike is said once."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

Said = TypeVar("Said", bound=Hashable)


def by_saying(sayings: Iterable[tuple[Said, str | None]]) -> dict[Said, str]:
    """From pairs of what was said and by which host, to each saying with its range of hosts."""
    hosts: dict[Said, list[str]] = {}
    for said, host in sayings:
        hosts.setdefault(said, []).extend(filter(None, [host]))
    return {said: _folded(names) for said, names in hosts.items()}


def _folded(names: list[str]) -> str:
    if len(names) < 2:
        return "".join(names)
    from provision.spec import fold_hosts  # slow to import, and `explain FILE` seldom needs it

    return fold_hosts(names)
