"""For work that any host can do, or that a dead host may miss: no wait for its SSH timeout."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress

from provision.remote.fleet import Fleet
from provision.spec import Node

HEAD_START_SECONDS = 1.5
TRIED_SINGLY = 3  # if so many fail, the cluster is likely down, and one by one would take long


def in_order_of_answer(fleet: Fleet, nodes: Sequence[Node]) -> Iterator[Sequence[Node]]:
    """Groups to connect to in turn, until one serves. A slow host stays in the race."""
    dialling: dict[Future[None], Node] = {}
    for node in nodes[:TRIED_SINGLY]:
        dialling[_dial(fleet, node)] = node
        while dialling and (done := _next_done(fleet, list(dialling))):
            yield [dialling.pop(done)]
    if rest := nodes[TRIED_SINGLY:]:
        yield rest
    while dialling:
        for done in wait(dialling, return_when=FIRST_COMPLETED).done:
            yield [dialling.pop(done)]


def quick_to_answer(fleet: Fleet, nodes: Sequence[Node]) -> list[Node]:
    dialling = {_dial(fleet, node): node for node in nodes}
    answered = []
    while dialling and (done := _next_done(fleet, list(dialling))):
        answered.append(dialling.pop(done))
    return answered


def _next_done(fleet: Fleet, dialling: list[Future[None]]) -> Future[None] | None:
    """None after a head start without an answer. A host is not late while its user types."""
    while True:
        was_asking = fleet._keyring._terminal.locked()
        wait(dialling, HEAD_START_SECONDS, FIRST_COMPLETED)
        done = next(filter(Future.done, dialling), None)
        if done or not (was_asking or fleet._keyring._terminal.locked()):
            return done


def _dial(fleet: Fleet, node: Node) -> Future[None]:
    """The fleet keeps the outcome for `connect`, which alone asks about host keys."""
    done: Future[None] = Future()

    def dial() -> None:
        with suppress(Exception, KeyboardInterrupt):  # a prompt passes Ctrl-C on by itself
            fleet._open(node, {})
        done.set_result(None)

    threading.Thread(target=dial, daemon=True).start()  # a pool's threads would delay the exit
    return done
