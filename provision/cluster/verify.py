"""The proof at the end of `swarm up`: SSH, and a full-size transfer, from the first container."""

from provision.cluster.apply import Plan, apply
from provision.cluster.blueprint import Blueprint
from provision.cluster.change import Change, Phase
from provision.cluster.node_program import call_node
from provision.cluster.phases.containers import RestartContainer
from provision.errors import GlmctlError, Problem
from provision.remote import Fleet, merged, naming

PATIENCE_SECONDS = 20


def verify_mesh(want: Blueprint, fleet: Fleet) -> Plan:
    """Returns what it took to make the proof hold."""
    faults = _faults(want, fleet)
    # A container that attached while its engine was still rejoining the swarm is never announced.
    lost = {fault["host"] for fault in faults if "Could not resolve" in fault["detail"]}
    members = [member for member in want.members if member.name in lost]
    restarts: list[Change] = [RestartContainer(m.name, m.container) for m in members]
    plan: Plan = {Phase(lambda *_: restarts): restarts}
    if restarts:
        apply(plan, fleet)
        faults = _faults(want, fleet)
    if faults:
        raise GlmctlError(*merged(_problem(want, **fault) for fault in faults))
    return plan


def _faults(want: Blueprint, fleet: Fleet) -> list[dict[str, str]]:
    first = want.members[0]
    timeout = 60 + PATIENCE_SECONDS + len(want.members)
    with naming(first.name):
        answer = call_node(
            fleet[first.name], first.container, "verify", str(PATIENCE_SECONDS), timeout=timeout
        )
    return list(answer["faults"])


def _problem(want: Blueprint, host: str, kind: str, detail: str) -> Problem:
    first, inventory = want.members[0].name, want.inventory
    if kind == "paths":
        return Problem(detail, f"Correct `container` ({inventory.where('container')}).", host)
    if kind == "storage":
        cause = f"{inventory.storage} is not the same folder as on {first}"
        fix = f"Share it between the hosts, or leave `storage` out ({inventory.where('storage')})."
        return Problem(cause, fix, host)
    if kind == "stall":
        cause = f"a full-size transfer from the container on {first} fails: {detail}"
        fix = (
            "Set `network.mtu` to the smallest MTU between the hosts. On virtual NICs, try "
            "`ethtool -K NIC tx-checksum-ip-generic off`."
        )
        return Problem(cause, fix, host)
    ports = "7946/tcp, 7946/udp and 4789/udp" if want.overlay else f"{want.ssh_port}/tcp"
    cause = f"the container on {first} cannot log in here: {detail}"
    return Problem(cause, f"Open {ports} between the hosts.", host)
