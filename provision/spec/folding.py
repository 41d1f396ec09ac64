"""From many host names back to ranges."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from provision.spec.hosts import NAME

MAX_STEMS = 100
MAX_SPANS = 8  # in one range, so that its line stays readable


def fold_hosts(names: Iterable[str]) -> str:
    """`gpu[01-16]` for sixteen names. Those that a range cannot express follow as they are."""
    by_stem: dict[str, list[str]] = defaultdict(list)  # the name without its last number
    others = []
    for name in dict.fromkeys(names):
        if _can_fold(name):
            by_stem[re.sub(r"[0-9]+(?=[^0-9]*$)", "#", name)].append(name)
        else:
            others.append(name)
    groups = list(by_stem.values())
    # To fold several numbers at once, ClusterShell compares every stem with every other.
    if 1 < len(groups) <= MAX_STEMS:
        groups = [[name for group in groups for name in group]]
    folded = (str(NodeSet.fromlist(group, resolver=RESOLVER_NOGROUP)) for group in groups)
    return ",".join([*folded, *others])


def fold_in_order(names: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Ranges that expand to just these names in just this order, each with its count of them."""
    start = 0
    while start < len(names):
        pattern, count = _longest_range(names, start)
        yield pattern, count
        start += count


def _can_fold(name: str) -> bool:
    # ClusterShell refuses very large numbers.
    return bool(NAME.fullmatch(name)) and not re.search(r"[0-9]{9}", name)


def _longest_range(names: Sequence[str], start: int) -> tuple[str, int]:
    """The number that tells the first name from the second is the one that runs."""
    first, *second = (re.split(r"([0-9]+)", name) for name in names[start : start + 2])
    pairs = zip(first, second[0] if second else (), strict=False)
    at = next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), 0)
    if at % 2 == 0 or not _can_fold(names[start]):
        return names[start], 1
    head, tail = "".join(first[:at]), "".join(first[at + 1 :])
    sibling = re.compile(rf"{re.escape(head)}([0-9]+){re.escape(tail)}")
    spans = [[first[at]]]
    for index in range(start + 1, len(names)):
        match = _can_fold(names[index]) and sibling.fullmatch(names[index])
        if match and _continues(spans[-1], match[1]):
            spans[-1].append(match[1])
        elif match and len(spans) < MAX_SPANS:
            spans.append([match[1]])
        else:
            break
    count = sum(map(len, spans))
    text = ",".join("-".join(dict.fromkeys((span[0], span[-1]))) for span in spans)
    return (f"{head}[{text}]{tail}" if count > 1 else names[start]), count


def _continues(span: Sequence[str], number: str) -> bool:
    is_padded = span[0] != str(int(span[0]))  # then all are of one width
    follows = number == str(int(span[-1]) + 1).zfill(len(span[0]))
    return follows and not (is_padded and len(number) > len(span[0]))
