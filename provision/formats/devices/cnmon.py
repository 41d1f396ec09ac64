"""Cambricon's `cnmon` table (versions 4 and 5) and `cnmon info`. Each "Card" is one chip."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from provision.formats.devices.device import Device
from provision.formats.devices.text import cells_of, found, number, whole
from provision.formats.pasted import lines_of


def read_cnmon(output: str) -> list[Device]:
    lines = lines_of(output)
    return [*_table(lines), *map(_described, _blocks(lines))]


def _table(lines: Sequence[str]) -> Iterator[Device]:
    driver = found(r"CNMON .*Driver (v[\d.]+) *\|", "\n".join(lines))
    rows = [cells_of(line) for line in lines]
    for upper, lower in pairwise([*rows, []]):
        if len(upper) != 3 or not (name := found(r"^\d+ +\S+ +(MLU\S+)", upper[0])):
            continue
        # Version 4 has virtual memory in the third cell, in the same form.
        sensors, memory = lower[:2] if len(lower) > 1 and "MLU" not in lower[0] else ("", "")
        yield Device(
            name=name,
            memory_mib=whole(r"/ *# MiB", memory),
            memory_used_mib=whole(r"^# MiB */", memory),
            temperature_c=number(r"#C\b", sensors),
            power_w=number(r"# W */", sensors),
            utilization=number(r"^#%", upper[2]),
            driver=driver or found(r"\b(v[\d.]+)$", upper[1]),
        )


def _blocks(lines: Sequence[str]) -> list[dict[str, str]]:
    """Keys repeat across sections, so each is named by its section too: "Power/Usage"."""
    blocks: list[dict[str, str]] = []
    section, margin = "", 0  # the margin is the indent of a section's own line
    for line in lines:
        if re.fullmatch(r" *Card \d+", line):
            blocks.append({})
        elif blocks and (entry := re.fullmatch(r"( *)([^:]*[^: ]) *: *(.*)", line)):
            indent, key, value = entry.groups()
            if not blocks[-1] or len(indent) <= margin:
                section, margin = key, len(indent)
                blocks[-1][key] = value
            else:
                blocks[-1][f"{section}/{key}"] = value
    return blocks


def _described(block: dict[str, str]) -> Device:
    return Device(
        name=found(r"^(MLU[\w -]*)$", block.get("Product Name", "")),
        memory_mib=whole(r"^# MiB", block.get("Physical Memory Usage/Total", "")),
        memory_used_mib=whole(r"^# MiB", block.get("Physical Memory Usage/Used", "")),
        temperature_c=number(r"^# C", block.get("Temperature/Chip", "")),
        power_w=number(r"^# W", block.get("Power/Usage", "")),
        utilization=number(r"^# %", block.get("Utilization/MLU Average", "")),
        driver=found(r"^(v[\d.]+)$", block.get("Driver", "")),
    )
