"""What every vendor answers: which devices a host has, and how a container gets them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from provision.formats.devices import Device


@dataclass(frozen=True)
class Hardware:
    """What a look at a host found, of the things that its vendor asks about."""

    paths: frozenset[str] = frozenset()
    tools: Mapping[str, str] = field(default_factory=dict)  # name: path


@dataclass(frozen=True)
class DeviceRequest:
    """Devices that a plug-in of the engine maps."""

    driver: str
    ids: tuple[str, ...]
    capabilities: tuple[str, ...] = ()


@dataclass(frozen=True)
class Grant:
    """What a container is given so that it can use its chips."""

    devices: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()  # read-only, at the same path
    request: DeviceRequest | None = None


class Accelerator:
    name: str
    tool: str  # the vendor's status program
    chip_path: str  # "{}" stands for the chip's number
    shared_devices: tuple[str, ...] = ()  # mapped where present
    chip_companions: tuple[str, ...] = ()  # likewise, for each chip
    driver_mounts: tuple[str, ...] = ()  # mounted where present
    env: Mapping[str, str] = {}  # overrides the image's own, so never a search path
    backend: str  # of torch.distributed
    read_command: str = ""  # a shell line for the container, whose output `read` takes

    @property
    def globs(self) -> tuple[str, ...]:
        numbered = (form.format("[0-9]*") for form in (self.chip_path, *self.chip_companions))
        return (*numbered, *self.shared_devices, *self.driver_mounts)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,)

    def chip_at(self, path: str) -> int | None:
        found = re.fullmatch(self.chip_path.format(r"(\d+)"), path)
        return int(found[1]) if found else None

    def path_of(self, chip: int) -> str:
        return self.chip_path.format(chip)

    def chips(self, hardware: Hardware) -> list[int]:
        return sorted(chip for chip in map(self.chip_at, hardware.paths) if chip is not None)

    def grant(self, hardware: Hardware, chips: Sequence[int]) -> Grant:
        companions = [form.format(chip) for chip in chips for form in self.chip_companions]
        optional = [path for path in (*self.shared_devices, *companions) if path in hardware.paths]
        mounts = [path for path in self.driver_mounts if path in hardware.paths]
        if self.tool in hardware.tools:
            mounts.append(hardware.tools[self.tool])
        return Grant(devices=(*map(self.path_of, chips), *optional), mounts=tuple(mounts))

    def read(self, output: str) -> list[Device]:
        return []
