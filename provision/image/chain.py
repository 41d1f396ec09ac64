"""Hosts in a row, each passing the stream to the next over SSH. relay.sh is their half."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from provision.errors import Problem
from provision.image.chain_key import ChainKey, Door
from provision.image.engine import SILENCE_SECONDS
from provision.image.parcels import PARTIAL_REPOSITORY
from provision.remote import FOR_DOCKER, Host, Outcome, Process, engine_said, fan_out, problems_of
from provision.spec import fold_hosts

log = logging.getLogger(__name__)

Value = TypeVar("Value")

# How long a host waits for its engine. Well below SILENCE_SECONDS, so that it gives up first.
PATIENCE_SECONDS = 300


@dataclass
class Relay:
    """A host's part in one attempt. If it ends neither loaded nor failed, its stream was cut."""

    host: Host
    address: str
    first: int  # the first parcel that it lacks; it lacks all later ones too
    is_loaded: bool = False
    problems: list[Problem] = field(default_factory=list)
    process: Process = field(init=False)

    @property
    def name(self) -> str:
        return self.host.name

    def start(self, onward: Sequence[str]) -> None:
        script = Path(__file__).with_name("relay.sh").read_text("utf-8")
        settings = f"partial={PARTIAL_REPOSITORY} patience={PATIENCE_SECONDS}"
        self.process = self.host.start(f"{FOR_DOCKER}{settings}\n{script}")
        self.process.sendall("\n".join([*onward, ""] if onward else ["", ""]).encode())

    def answer(self) -> str:
        if line := self.process.readline():
            return line.decode(errors="replace").strip()
        raise ConnectionError(self.process.finish().complaint)

    def open(self, parcels: int, inbox: str, after: "Relay | None") -> None:
        shared = parcels - after.first if after else 0
        self.process.sendall(f"{parcels - self.first - shared} {shared} {inbox}\n".encode())
        self.answer()
        self.process.settimeout(SILENCE_SECONDS)

    def finish(self, stream: Iterable[bytes] | None) -> bool:
        """Whether all that it was given has reached the next host."""
        try:
            if stream is not None:
                self.process.feed(stream)
            result = self.process.finish()
        except Exception as error:
            self.process.close()
            if not isinstance(error, TimeoutError):  # any later host may be holding this one up
                self.problems = problems_of(error, self.name)
            return False
        words = result.stdout.split()
        self.is_loaded = b"loaded" in words
        if b"stuck" in words:
            fix = "`journalctl -u docker` there may say why. Restart its engine, and try again."
            self.problems = [Problem("`docker load` hangs", fix, self.name)]
        elif b"failed" in words:
            self.problems = [engine_said(result.complaint, self.name)]
        return b"passed" in words


def form_chains(relays: Sequence[Relay], parcels: int, direct: bool) -> list[list[Relay]]:
    """One chain, but for a new one at each host that the one before cannot reach.

    The neediest come first, so that no layer travels past the last host that lacks it.
    """
    relays = sorted(relays, key=lambda relay: relay.first)
    hops = [(a, b) for a, b in pairwise(relays) if a.address and b.address and not direct]
    key = ChainKey()
    receivers = {after.name: after.host for _, after in hops}
    with key.admitted(receivers, [before.address for before, _ in hops]) as doors:
        onward = {
            before.name: _directions(before, after, doors.values[after.name], key)
            for before, after in hops
            if after.name in doors.values
        }
        # All dial before any answer is awaited, so closed ports cost one wait in all.
        started = _each(relays, lambda relay: relay.start(onward.get(relay.name, ())))
        answers = _each([relay for relay in relays if relay.name in started], Relay.answer)

        heard = {after.name: answers.get(before.name, "") for before, after in hops}
        chains = _split(relays, heard, doors)

        nexts = {before.name: after for chain in chains for before, after in pairwise(chain)}
        inboxes = {relay.name: doors.values[relay.name].inbox for relay in nexts.values()}
        _each(
            [relay for chain in chains for relay in chain],
            lambda relay: relay.open(parcels, inboxes.get(relay.name, ""), nexts.get(relay.name)),
        )
    return chains


def pour(stream: Iterator[bytes], chain: Sequence[Relay]) -> None:
    """Feeds the first host, and notes on each relay how it ended."""
    is_served = True
    for relay in chain:
        if not is_served:
            with suppress(OSError, EOFError):
                relay.process.feed(())  # stops it, as it may wait for a dead host
        is_served = not relay.problems and relay.finish(stream if relay is chain[0] else None)


def _split(
    relays: Sequence[Relay], heard: Mapping[str, str], doors: Outcome[Door]
) -> list[list[Relay]]:
    """By what was heard of the hop to each host. Tells the user where one cannot be made."""
    chains: list[list[Relay]] = []
    blocked = defaultdict(list)
    for relay in (relay for relay in relays if not relay.problems):
        if heard.get(relay.name) == "linked":
            chains[-1].append(relay)
            continue
        chains.append([relay])
        if door := doors.values.get(relay.name):
            blocked[_obstacle(heard[relay.name], relay, door)].append(relay.name)
        elif problems := doors.failures.get(relay.name):
            blocked[problems[0].cause].append(relay.name)
    for obstacle, names in blocked.items():
        log.warning("%s: sending the image directly, since %s", fold_hosts(names), obstacle)
    return chains


def _each(relays: Sequence[Relay], step: Callable[[Relay], Value]) -> dict[str, Value]:
    outcome = fan_out({relay.name: relay for relay in relays}, step)
    for relay in relays:
        relay.problems += outcome.failures.get(relay.name, [])
        if relay.problems and hasattr(relay, "process"):
            relay.process.close()
    return outcome.values


def _directions(sender: Relay, to: Relay, door: Door, key: ChainKey) -> list[str]:
    private = key.private.replace("\n", "\\n")
    return [to.address, sender.address, to.host.user, door.port, door.host_key, private]


def _obstacle(said: str, relay: Relay, door: Door) -> str:
    """In the same words for every host, so that it is told once."""
    if "Permission denied" in said:
        return "its sshd does not take a key from ~/.ssh/authorized_keys"
    if f"{relay.address} port {door.port}: " in said:
        return f"port {door.port} is closed to the host before it ({said.rpartition(': ')[2]})"
    return said.removeprefix("unlinked").strip() or "the host before it could not connect"
