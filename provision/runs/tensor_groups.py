"""Where a job's tensor-parallel groups fall. They all-reduce in every layer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from provision.errors import Problem
from provision.formats.topology import Topology, distance
from provision.jobs import Job
from provision.spec import fold_hosts

_FLAG = re.compile(r"--(?:tensor[-_])?(?:model[-_])?parallel[-_]size[= ]+([1-9][0-9]{0,5})\b")


@dataclass(frozen=True)
class Seat:
    """Of one rank. The device is None where its links are not known."""

    host: str
    device: str | None = None


def group_size(job: Job) -> int | None:
    """A preset's, or what the command's own flag says."""
    if job.workload:
        return job.workload.model_parallel
    stated = _FLAG.findall(job.command)
    return int(stated[-1]) if stated else None


def seats_of(
    job: Job, slots: Mapping[str, int], devices: Mapping[str, Sequence[str]]
) -> list[Seat]:
    """Ranks fill each host's devices in order, then the next host's."""
    seats = []
    for host, count in slots.items():
        own = devices.get(host, ())
        seats += [Seat(host, own[slot] if slot < len(own) else None) for slot in range(count)]
    return seats[: job.workload.ranks if job.workload else None]


def slow_groups(job: Job, seats: Sequence[Seat], wiring: Mapping[str, Topology]) -> list[Problem]:
    """A group is consecutive ranks, as in Megatron and GLM. Like faults are said once."""
    size = group_size(job) or 1
    hosts: dict[str, list[str]] = {}
    for cause, host in _crossings(size, seats, wiring):
        hosts.setdefault(cause, []).append(host)
    if not hosts:
        return []
    smaller = (n for n in range(size - 1, 0, -1) if size % n == 0)
    best = next(n for n in smaller if not any(_crossings(n, seats, wiring)))
    change = f"--set model_parallel={best}" if job.workload else f"a size of {best}"
    fix = f"If the model fits, use {change}, which keeps each group off that path."
    return [
        Problem(f"tensor-parallel groups of {size} {cause}", fix, fold_hosts(names))
        for cause, names in hosts.items()
    ]


def _crossings(
    size: int, seats: Sequence[Seat], wiring: Mapping[str, Topology]
) -> Iterator[tuple[str, str]]:
    for start in range(0, len(seats), size):
        group = seats[start : start + size]
        hosts = dict.fromkeys(seat.host for seat in group)
        devices = [seat.device for seat in group if seat.device]
        if len(hosts) > 1:
            yield from (("cross hosts, so every layer waits for the network", h) for h in hosts)
        elif len(devices) > 1 and (link := _slow_link(wiring[group[0].host], devices)):
            path = "PCIe" if distance(link) < distance("PHB") else "the CPU"
            yield f"cross a slow path: {link}, through {path}", group[0].host


def _slow_link(topology: Topology, devices: Sequence[str]) -> str | None:
    """Any path through the CPU is slow, and so is a PCIe switch on a host that has better."""
    link = _bottleneck(topology, devices)
    every_link = filter(None, (topology.link(*pair) for pair in combinations(topology.gpus, 2)))
    limit = distance("PIX" if 0 in map(distance, every_link) else "PHB")
    return link if link and distance(link) >= limit else None


def _bottleneck(topology: Topology, devices: Sequence[str]) -> str | None:
    """The worst link that the group cannot avoid: collectives route around the others."""
    reached, used = {devices[0]}, []
    while rest := set(devices) - reached:
        ways = [(link, b) for a in reached for b in rest if (link := topology.link(a, b))]
        if not ways:
            return None
        link, device = min(ways, key=lambda way: distance(way[0]))
        reached.add(device)
        used.append(link)
    return max(used, key=distance)
