"""`render`: the launch files, offline."""

from pathlib import Path

from provision.errors import BadInput, Problem
from provision.jobs import launch_files_for
from provision.spec import Inventory


def render(inventory: Inventory, out: Path) -> list[Path]:
    files = launch_files_for(inventory, stated_slots(inventory))
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (out / name).write_bytes(text.encode())
    except OSError as error:
        cause = f"cannot be written: {error.strerror}"
        raise BadInput(Problem(cause, "Choose another folder with --out.", str(out))) from error
    return [out / name for name in files]


def stated_slots(inventory: Inventory) -> dict[str, int]:
    """Offline there are no devices to count."""
    slots, unknown = {}, []
    for node in inventory.nodes:
        chips = sum(isinstance(device, int) for device in node.devices)
        slots[node.name] = node.slots or chips or int(inventory.accelerator == "cpu")
        if not slots[node.name] and not node.spare:
            cause = "`slots` is not set, and `render` does not look at hosts"
            unknown.append(Problem(cause, "Add `slots: N`, the number of devices.", node.where))
    if unknown:
        raise BadInput(*dict.fromkeys(unknown))
    return slots
