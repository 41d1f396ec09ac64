"""What hosts are asked to sample, and their samples read back."""

from typing import Any

from provision.accelerators import ACCELERATORS
from provision.spec import Inventory


def telemetry_request(inventory: Inventory) -> dict[str, Any] | None:
    vendor = ACCELERATORS[inventory.accelerator]
    return {
        "tool": vendor.tool,
        "command": vendor.read_command,
        "device_pattern": vendor.device_pattern,
        "lost_pattern": vendor.lost_pattern,
        "failure_pattern": vendor.failure_pattern,
        "devices": {node.name: list(node.devices) for node in inventory.nodes if node.devices},
    }
