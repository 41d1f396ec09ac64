"""Inventories for tests, from only the lines that matter."""

from pathlib import Path

import pytest

from provision.errors import BadInput, Problem
from provision.spec import Inventory, parse_inventory

PATH = Path("/site/glmctl.yaml")
REQUIRED = {"accelerator": "cpu", "nodes": "[gpu01, gpu02]"}


def read(text: str) -> Inventory:
    """Adds the required keys after the text, so that its line numbers stand."""
    keys = {line.partition(":")[0] for line in text.split("\n")}
    rest = [f"{key}: {value}" for key, value in REQUIRED.items() if key not in keys]
    return parse_inventory("\n".join([text, *rest]), PATH)


def problems(text: str) -> tuple[Problem, ...]:
    with pytest.raises(BadInput) as refusal:
        read(text)
    return refusal.value.problems
