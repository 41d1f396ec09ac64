"""One device, as a status tool describes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    name: str | None = None
    memory_mib: int | None = None
    memory_used_mib: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    utilization: float | None = None  # per cent
    driver: str | None = None  # its version
    index: int | None = None  # the tool's own number for it
    alarm: str | None = None  # the tool's word for a state that is not healthy
    ecc_errors: int | None = None  # uncorrectable, since the driver was loaded
    pcie_width: int | None = None  # lanes
    pcie_max_width: int | None = None
