"""The swarm: who is in it, and who manages it."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.types import SwarmSpec

from provision.cluster import names
from provision.cluster.blueprint import Blueprint
from provision.cluster.change import Change, retried, wait_until
from provision.cluster.facts import Facts, HostFacts
from provision.cluster.gossip_port import free_gossip_port
from provision.cluster.names import Names
from provision.errors import GlmctlError, Problem
from provision.remote import Fleet

PORT = 2377
PATIENCE_SECONDS = 60
# A service leaves a dead host after three missed beats. Docker's own period is 5 s.
HEARTBEAT_NANOSECONDS = 2 * 10**9


def _endpoint(address: str) -> str:
    return f"[{address}]:{PORT}" if ":" in address else f"{address}:{PORT}"


def node_id(engine: docker.APIClient) -> str:
    return str(engine.info()["Swarm"]["NodeID"])


@dataclass
class Founder:
    """The manager that hosts join through. It is asked once, as its sshd allows ten sessions."""

    name: str
    _answer: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _asking: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    def swarm(self, fleet: Fleet) -> dict[str, Any]:
        with self._asking:
            if not self._answer:
                self._answer = retried(fleet[self.name].engine.inspect_swarm, PATIENCE_SECONDS)
            return self._answer


@dataclass(frozen=True)
class InitSwarm(Change):
    address: str
    ours: Names

    def __str__(self) -> str:
        return "start the swarm"

    def apply(self, fleet: Fleet) -> None:
        engine, endpoint = self.engine(fleet), _endpoint(self.address)
        spec = SwarmSpec(
            engine.api_version,
            labels=self.ours.labels,
            dispatcher_heartbeat_period=HEARTBEAT_NANOSECONDS,
        )
        engine.init_swarm(endpoint, endpoint, swarm_spec=spec)
        # Nothing is published. Without this network hosts join sooner, and 10.0.0.0/24 stays free.
        with suppress(APIError):
            retried(lambda: engine.remove_network("ingress"), 2)


@dataclass(frozen=True)
class SetHeartbeat(Change):
    def __str__(self) -> str:
        return "set the swarm's heartbeat to 2 s"

    def apply(self, fleet: Fleet) -> None:
        _update_swarm(
            self.engine(fleet), {"Dispatcher": {"HeartbeatPeriod": HEARTBEAT_NANOSECONDS}}
        )


@dataclass(frozen=True)
class RotateTokens(Change):
    def __str__(self) -> str:
        return "replace both join tokens"

    def apply(self, fleet: Fleet) -> None:
        _update_swarm(self.engine(fleet), {}, rotate_worker_token=True, rotate_manager_token=True)


def _update_swarm(
    manager: docker.APIClient, settings: Mapping[str, object], **rotations: bool
) -> None:
    def update() -> None:
        found = manager.inspect_swarm()  # an update resets whatever it leaves out
        manager.update_swarm(found["Version"]["Index"], found["Spec"] | settings, **rotations)

    retried(update, PATIENCE_SECONDS)


@dataclass(frozen=True)
class JoinSwarm(Change):
    address: str
    founder: Founder
    manager_address: str
    role: str

    def __str__(self) -> str:
        return f"join the swarm as a {self.role}"

    def apply(self, fleet: Fleet) -> None:
        engine, endpoint = self.engine(fleet), _endpoint(self.address)
        token = self.founder.swarm(fleet)["JoinTokens"][self.role.title()]
        try:
            engine.join_swarm([_endpoint(self.manager_address)], token, endpoint, endpoint)
        except APIError as error:
            with suppress(APIError):
                engine.leave_swarm(force=True)  # else it goes on trying in the background
            cause = (
                f"cannot join the swarm at {_endpoint(self.manager_address)}: {error.explanation}"
            )
            fix = f"Open {PORT}/tcp between the hosts, and check their `address` and clocks."
            raise GlmctlError(Problem(cause, fix)) from error


@dataclass(frozen=True)
class NoteMembership(Change):
    ours: Names
    made_gateway: bool
    founder: Founder

    def __str__(self) -> str:
        return "label the host as a member"

    def apply(self, fleet: Fleet) -> None:
        engine, volume = self.engine(fleet), self.ours.volume(names.MEMBERSHIP)
        with suppress(NotFound):
            engine.remove_volume(volume)  # labels cannot be changed
        note = {
            names.SWARM: self.founder.swarm(fleet)["ID"],
            names.SWARM_NODE: node_id(engine),
            names.MADE_GATEWAY: "yes" * self.made_gateway,
        }
        engine.create_volume(volume, labels=self.ours.labels | note)


@dataclass(frozen=True)
class LeaveSwarm(Change):
    def __str__(self) -> str:
        return "leave the swarm"

    def apply(self, fleet: Fleet) -> None:
        engine = self.engine(fleet)
        try:
            engine.leave_swarm(force=True)
        except APIError:  # it times out while a large container stops, and carries on
            if not wait_until(lambda: not node_id(engine), PATIENCE_SECONDS):
                raise
        free_gossip_port(fleet[self.host])


@dataclass(frozen=True)
class SetRole(Change):
    node: str
    role: str
    manager: str

    def __str__(self) -> str:
        return f"become a {self.role}"

    def apply(self, fleet: Fleet) -> None:
        _set_role(fleet[self.manager].engine, self.node, self.role)
        engine, manages = self.engine(fleet), self.role == "manager"
        if not wait_until(lambda: _manages(engine) == manages, PATIENCE_SECONDS):
            fix = f"Open {PORT}/tcp between the hosts, and try again."
            raise GlmctlError(Problem(f"has not become a {self.role}", fix))


def _manages(engine: docker.APIClient) -> bool | None:
    """None while it is on its way from one role to the other."""
    swarm = engine.info()["Swarm"]
    if swarm["ControlAvailable"] and not (swarm.get("Cluster") or {}).get("ID"):
        return None
    return bool(swarm["ControlAvailable"])


def _set_role(manager: docker.APIClient, node: str, role: str) -> None:
    def update() -> None:
        found = manager.inspect_node(node)
        if found["Spec"]["Role"] != role:
            found["Spec"]["Role"] = role
            manager.update_node(node, found["Version"]["Index"], found["Spec"])

    retried(update, PATIENCE_SECONDS)


@dataclass(frozen=True)
class ForgetNode(Change):
    node: str
    address: str

    def __str__(self) -> str:
        return f"drop the former node at {self.address} from the swarm"

    def apply(self, fleet: Fleet) -> None:
        engine = self.engine(fleet)
        _set_role(engine, self.node, "worker")
        retried(lambda: engine.remove_node(self.node, force=True), PATIENCE_SECONDS)


def _founder(want: Blueprint, facts: Facts) -> str:
    """A manager that is there from the first step."""
    return facts.swarm.witness if facts.swarm else want.members[0].name


def is_stranded(host: str, facts: Facts) -> bool:
    """In a swarm of glmctl's that has lost its managers, or has dropped this host."""
    return facts.everyone[host].membership.in_swarm and not facts.swarm_node(host)


def plan_stranded(want: Blueprint, facts: Facts) -> Iterator[Change]:
    stranded = [host for host in facts.hosts if is_stranded(host, facts)]
    # One at a time, managers last: hosts that leave together can keep the gossip port.
    for host in sorted(stranded, key=lambda host: facts.hosts[host].membership.is_manager):
        yield LeaveSwarm(host)


def plan_founding(want: Blueprint, facts: Facts) -> Iterator[Change]:
    founder = _founder(want, facts)
    if not facts.swarm:
        yield InitSwarm(founder, want.members[0].address, want.names)
        return
    answering = {host.membership.node_id for host in facts.everyone.values()}
    addresses = {address for host in facts.everyone.values() for address in host.system.interfaces}
    for node in facts.swarm.nodes.values():
        if node.id not in answering and (not node.is_up or node.address in addresses):
            yield ForgetNode(founder, node.id, node.address)


def plan_heartbeat(want: Blueprint, facts: Facts) -> Iterator[Change]:
    if facts.swarm and facts.swarm.heartbeat_nanoseconds != HEARTBEAT_NANOSECONDS:
        yield SetHeartbeat(facts.swarm.witness)


def plan_tokens(want: Blueprint, facts: Facts) -> Iterator[Change]:
    if want.rotates_tokens and facts.swarm:
        yield RotateTokens(want.managers[0])


def _joins(want: Blueprint, facts: Facts, role: str) -> Iterator[Change]:
    founder, managers = Founder(_founder(want, facts)), want.managers
    seat = facts.swarm_node(founder.name)
    address = seat.address if seat else want.members[0].address
    for member in want.members:
        wanted = "manager" if member.name in managers else "worker"
        if wanted == role and member.name != founder.name and not facts.swarm_node(member.name):
            yield JoinSwarm(member.name, member.address, founder, address, role)


def plan_workers(want: Blueprint, facts: Facts) -> Iterator[Change]:
    return _joins(want, facts, "worker")


def plan_managers(want: Blueprint, facts: Facts) -> Iterator[Change]:
    return _joins(want, facts, "manager")


def plan_notes(want: Blueprint, facts: Facts) -> Iterator[Change]:
    founder = Founder(_founder(want, facts))
    for name, host in facts.hosts.items():
        if not facts.swarm_node(name) or host.noted_node_id != host.membership.node_id:
            gateway = made_gateway(host) or not host.has_gateway
            yield NoteMembership(name, want.names, gateway, founder)


def made_gateway(host: HostFacts) -> bool:
    """Whether docker_gwbridge came with glmctl's swarm."""
    return bool(host.volumes.get(names.MEMBERSHIP, {}).get(names.MADE_GATEWAY))


def plan_roles(want: Blueprint, facts: Facts) -> Iterator[Change]:
    """Promotions first, so that the swarm is never without a manager."""
    managers, present = want.managers, facts.managers()
    for host in managers:
        if (node := facts.swarm_node(host)) and host not in present:
            yield SetRole(host, node.id, "manager", _founder(want, facts))
    for host in present:
        if (node := facts.swarm_node(host)) and host not in managers:
            yield SetRole(host, node.id, "worker", managers[0])
