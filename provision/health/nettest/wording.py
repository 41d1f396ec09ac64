"""The results as lines and tables."""

from collections.abc import Sequence

from provision.health.nettest.collective import AllReduce
from provision.health.nettest.findings import rate
from provision.health.nettest.judging import Measurement
from provision.health.nettest.overlay import OverlayCost

Table = tuple[list[str], list[list[object]]]


def pair_table(pairs: Sequence[Measurement]) -> Table:
    rows: list[list[object]] = [
        [m.round, m.a, m.b, rate(m.a_to_b_gbps), rate(m.b_to_a_gbps), m.error or _trip(m)]
        for m in pairs
    ]
    return ["round", "a", "b", "a to b", "b to a", "round trip"], rows


def matrix(hosts: Sequence[str], pairs: Sequence[Measurement]) -> Table:
    sent = {(host, m.partner_of(host)): m.sent_by(host) for m in pairs for host in m.pair}

    def cell(sender: str, receiver: str) -> str | None:
        if sender == receiver:
            return None
        return f"{gbps:.3g}" if (gbps := sent.get((sender, receiver))) else "failed"

    rows: list[list[object]] = [
        [f"{number} {sender}", *(cell(sender, receiver) for receiver in hosts)]
        for number, sender in enumerate(hosts, 1)
    ]
    return ["Gbit/s from", *(f"to {number}" for number in range(1, len(hosts) + 1))], rows


def overlay_line(cost: OverlayCost) -> str:
    if not (cost.overlay and cost.host_network and cost.bandwidth_lost is not None):
        return f"overlay's cost: not measured: {cost.not_measured}"
    return (
        f"overlay: {rate(cost.overlay.gbps)} and {_trip(cost.overlay)}, "
        f"{1 - cost.bandwidth_lost:.0%} of the host network's {rate(cost.host_network.gbps)} "
        f"and {_trip(cost.host_network)} ({cost.overlay.a} and {cost.overlay.b} alone)"
    )


def all_reduce_line(result: AllReduce, simulated: bool) -> str:
    if result.busbw is None or result.bytes is None:
        return f"all-reduce: {result.state}: {result.reason}"
    line = (
        f"all-reduce: {result.busbw:.3g} GB/s bus bandwidth, sums verified "
        f"({result.backend}, {result.ranks} ranks, {result.bytes >> 20} MiB)"
    )
    return line + "; the cards are simulated, so it ran on the CPU" * simulated


def _trip(measurement: Measurement) -> str:
    return f"{measurement.round_trip_us:.0f} us"
