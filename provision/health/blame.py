"""From the probes between hosts that failed, the fewest hosts that would explain them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

Pair = tuple[str, str]  # from, to


@dataclass(frozen=True)
class Blame:
    host: str
    inward: bool  # probes to it fail; else probes from it
    peer: str | None = None  # where only this one's probe does


def blame(passed: Mapping[Pair, bool], likelier: Collection[str] = ()) -> Iterator[Blame]:
    """`likelier` decides between hosts that would explain equally much."""
    probes: dict[tuple[str, bool], set[Pair]] = defaultdict(set)
    for pair in passed:
        probes[pair[1], True].add(pair)
        probes[pair[0], False].add(pair)
    failed = {pair for pair, ok in passed.items() if not ok}
    shut = {side: pairs for side, pairs in probes.items() if pairs <= failed}

    def explained(host: str) -> set[Pair]:
        return shut.get((host, True), set()) | shut.get((host, False), set())

    def weight(host: str) -> tuple[int, bool, bool]:
        return len(explained(host)), host in likelier, (host, True) in shut

    left = set(failed)
    for host in sorted(dict.fromkeys(host for host, _ in shut), key=weight, reverse=True):
        # Where nothing passes, every host is as guilty as the first.
        if explained(host) & left or (len(failed) == len(passed) > 2 and (host, True) in shut):
            yield Blame(host, inward=(host, True) in shut)
            left -= explained(host)
    for source, target in sorted(left):
        yield Blame(target, inward=True, peer=source)
