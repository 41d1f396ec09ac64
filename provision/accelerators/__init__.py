"""One file a vendor: how to find, map and configure its devices."""

from provision.accelerators.amd import Amd
from provision.accelerators.ascend import Ascend
from provision.accelerators.base import Accelerator, DeviceRequest, Grant, Hardware
from provision.accelerators.cambricon import Cambricon
from provision.accelerators.cpu import Cpu
from provision.accelerators.nvidia import Nvidia

ACCELERATORS: dict[str, Accelerator] = {
    vendor.name: vendor for vendor in (Nvidia(), Cambricon(), Amd(), Ascend(), Cpu())
}

__all__ = ["ACCELERATORS", "Accelerator", "DeviceRequest", "Grant", "Hardware"]
