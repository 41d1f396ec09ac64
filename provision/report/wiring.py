"""A topology in the words and tables that the terminal and the page share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, groupby

from provision.formats.topology import SELF, Topology, distance

UNKNOWN = "?"
_MEANINGS = {
    "PIX": "one PCIe switch",
    "PXB": "several PCIe switches",
    "PHB": "a PCIe host bridge",
    "NODE": "two host bridges of one NUMA node",
    "SYS": "the link between NUMA nodes",
    "SOC": "the link between CPU sockets",
    "C2C": "a chip-to-chip link",
    UNKNOWN: "not known",
}


@dataclass(frozen=True)
class Branch:
    """Devices that have the same nearest NICs."""

    devices: str
    link: str = ""
    nics: str = ""


@dataclass(frozen=True)
class Domain:
    title: str
    cpus: str | None
    branches: Sequence[Branch]


@dataclass(frozen=True)
class Diagram:
    domains: Sequence[Domain]
    other_nics: str  # nearest to no device, and of no known NUMA node
    summary: str | None  # where all pairs of devices are linked alike
    matrix: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where they are not
    legend: str = ""


def diagram(topology: Topology, numa_cpus: Mapping[int, str] | None = None) -> Diagram:
    """`numa_cpus` has all the host's NUMA nodes, where they are known: some have no device."""
    gpus = topology.gpus
    nearest = {gpu: _nearest_nics(topology, gpu) for gpu in gpus}
    taken = {nic for _, nics in nearest.values() for nic in nics}
    others = [nic for nic in topology.nics if nic not in taken]

    members: dict[tuple[int | None, str | None], list[str]] = {
        place: [] for place in (numa_cpus or {}).items()
    }
    for gpu in gpus:
        node, cpus = topology.numa_node.get(gpu), topology.cpu_affinity.get(gpu)
        place = (node, cpus if node is None else (numa_cpus or {}).get(node, cpus))
        members.setdefault(place, []).append(gpu)
    domains = []
    for (node, cpus), devices in members.items():
        branches = [
            Branch(fold(alike), link, fold(nics))
            for (link, nics), alike in groupby(devices, nearest.__getitem__)
        ]
        own = [nic for nic in others if node is not None and topology.numa_node.get(nic) == node]
        others = [nic for nic in others if nic not in own]
        title = "NUMA node not known" if node is None else f"NUMA {node}"
        domains.append(Domain(title, cpus, branches + [Branch("", "", fold(own))] * bool(own)))

    kinds = {topology.link(*pair) or UNKNOWN for pair in combinations(gpus, 2)}
    shown = kinds | {link for link, _ in nearest.values() if link}
    matrix = {a: [SELF if a == b else topology.link(a, b) or UNKNOWN for b in gpus] for a in gpus}
    return Diagram(
        domains,
        other_nics=fold(others),
        summary=f"Every pair of {fold(gpus)}: {min(kinds)}" if len(kinds) == 1 else None,
        matrix=matrix if len(kinds) > 1 else {},
        legend="; ".join(
            f"{link}: {meaning(link)}" for link in sorted(sorted(shown), key=distance)
        ),
    )


def meaning(link: str) -> str:
    if link.startswith("NV"):
        return f"{link[2:]} NVLink{'s' * (link != 'NV1')}"
    return _MEANINGS.get(link, _MEANINGS[UNKNOWN])


def fold(names: Iterable[str]) -> str:
    """`GPU0-3, GPU6`, in the order given."""
    runs: list[list[str]] = []
    following = None
    for name in names:
        if name != following:
            runs.append([])
        runs[-1].append(name)
        numbered = re.fullmatch(r"(.*\D)(\d{1,6})", name)
        following = numbered and f"{numbered[1]}{int(numbered[2]) + 1}"
    return ", ".join(
        f"{first}-{re.split(r'[^0-9]', rest[-1])[-1]}" if rest else first for first, *rest in runs
    )


def _nearest_nics(topology: Topology, gpu: str) -> tuple[str, list[str]]:
    links = {nic: link for nic in topology.nics if (link := topology.link(gpu, nic))}
    best = min(links.values(), key=distance, default="")
    return best, [nic for nic, link in links.items() if link == best]
