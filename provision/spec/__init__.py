"""The inventory, validated in full into frozen values."""

from provision.spec.hosts import fold_hosts
from provision.spec.load import find_inventory, load_inventory, parse_inventory
from provision.spec.model import (
    CardSpec,
    CodeSpec,
    ContainerSpec,
    Edit,
    ImageSpec,
    Inventory,
    JobSpec,
    Mount,
    NetworkSpec,
    Node,
    SshSpec,
)
from provision.spec.refusal import Refusal
from provision.spec.rules import overlay_addresses
from provision.spec.values import MANY_RESTARTS, check_env_name, parse_restarts, parse_silence

__all__ = [
    "MANY_RESTARTS",
    "CardSpec",
    "CodeSpec",
    "ContainerSpec",
    "Edit",
    "ImageSpec",
    "Inventory",
    "JobSpec",
    "Mount",
    "NetworkSpec",
    "Node",
    "Refusal",
    "SshSpec",
    "check_env_name",
    "find_inventory",
    "fold_hosts",
    "load_inventory",
    "overlay_addresses",
    "parse_inventory",
    "parse_restarts",
    "parse_silence",
]
