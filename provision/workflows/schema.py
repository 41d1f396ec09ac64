"""`schema`."""

from typing import Any

from provision.spec.json_schema import inventory_schema


def schema() -> dict[str, Any]:
    """The inventory's JSON Schema, for editors."""
    return inventory_schema()
