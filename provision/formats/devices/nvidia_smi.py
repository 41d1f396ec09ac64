"""`nvidia-smi`: its plain table, and the CSV of `--query-gpu`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from provision.formats.devices.device import Device
from provision.formats.devices.text import cells_of, found, number, whole
from provision.formats.pasted import lines_of

QUERY = (
    "name",
    "memory.total",
    "memory.used",
    "temperature.gpu",
    "power.draw",
    "utilization.gpu",
    "driver_version",
)
_BUS_ID = re.compile(r"\w{4,8}:\w\w:\w\w\.\w +(On|Off|N/A)")


def read_nvidia_smi(output: str, columns: Sequence[str] = ()) -> list[Device]:
    """CSV with no header needs the `columns` that were queried: its numbers could be anything."""
    lines = lines_of(output)
    return list(_table(lines)) or list(_csv(lines, columns))


def _table(lines: Sequence[str]) -> Iterator[Device]:
    driver = found(r"Driver Version: (\d[\d.]+) ", "\n".join(lines))
    rows = [cells_of(line) for line in lines]
    for upper, lower in pairwise([*rows, []]):
        if len(upper) != 3 or not _BUS_ID.match(upper[1]):
            continue
        sensors, memory, load = [*lower, "", "", ""][:3]
        name = found(r"^\d+ +(.*\S) +(?:On|Off|N/A|TCC|WDDM)$", upper[0])
        yield Device(
            name=None if not name or "..." in name or "ERR!" in name else name,
            memory_mib=whole(r"/ *#MiB", memory),
            memory_used_mib=whole(r"^#MiB */", memory),
            temperature_c=number(r"#C\b", sensors),
            power_w=number(r"#W */", sensors),
            utilization=number(r"^#%", load),
            driver=driver,
        )


def _csv(lines: Sequence[str], columns: Sequence[str]) -> Iterator[Device]:
    for line in lines:
        values = [value.strip() for value in line.split(",")]
        names = [re.sub(r" \[.*\]$", "", value) for value in values]
        if set(names) & set(QUERY):
            columns = names
        elif len(values) == len(columns):
            row = zip((column.removeprefix("gpu_") for column in columns), values, strict=True)
            if (device := _queried(dict(row))) != Device():
                yield device


def _queried(row: Mapping[str, str]) -> Device:
    return Device(
        name=found(r"^(?!N/A)(\w[\w ()./-]*)$", row.get("name", "")),
        memory_mib=whole(r"^#(?: MiB)?$", row.get("memory.total", "")),
        memory_used_mib=whole(r"^#(?: MiB)?$", row.get("memory.used", "")),
        temperature_c=number(r"^#$", row.get("temperature.gpu", "")),
        power_w=number(r"^#(?: W)?$", row.get("power.draw", "")),
        utilization=number(r"^#(?: %)?$", row.get("utilization.gpu", "")),
        driver=found(r"^(\d[\d.]+)$", row.get("driver_version", "")),
    )
