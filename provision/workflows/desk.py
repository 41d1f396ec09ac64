"""The run records, for a command that needs nothing else of the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from provision.remote import Fleet, Trust
from provision.runs.desk import Desk, open_desk
from provision.spec import Inventory


@contextmanager
def connected_desk(inventory: Inventory, trust: Trust | None) -> Iterator[Desk]:
    with Fleet(trust) as fleet, open_desk(inventory, fleet, trust) as desk:
        yield desk
