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
from provision.spec.values import check_env_name

__all__ = [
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
    "SshSpec",
    "check_env_name",
    "find_inventory",
    "fold_hosts",
    "load_inventory",
    "parse_inventory",
]
