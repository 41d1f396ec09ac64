"""`jobs`, and the job that a caller names."""

from dataclasses import replace
from pathlib import Path

from provision.jobs import Launch, list_jobs
from provision.jobs.resolve import Listing
from provision.spec import Inventory
from provision.workflows.inventory import as_inventory, inventory_path


def jobs(inventory: Inventory | str | Path | None = None) -> list[Listing]:
    """The presets and the inventory's jobs; the presets alone where there is no inventory."""
    return list_jobs(as_inventory(inventory) if inventory or inventory_path().exists() else None)


def as_launch(what: str | Launch) -> Launch:
    """From Python, a job may be just its name, a folder a string, and a setting a number."""
    if isinstance(what, str):
        return Launch(what)
    return replace(
        what,
        code=Path(what.code) if what.code else None,
        env={name: str(value) for name, value in what.env.items()},
        settings={key: str(value) for key, value in what.settings.items()},
    )
