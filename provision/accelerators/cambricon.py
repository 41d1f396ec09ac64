"""Cambricon MLUs. A card may hold two chips, and each is a device of its own."""

from types import MappingProxyType

from provision.accelerators.base import Accelerator
from provision.formats.devices import Device, read_cnmon


class Cambricon(Accelerator):
    name = "cambricon"
    tool = "cnmon"
    backend = "cncl"
    read_command = "cnmon"
    pci_vendor = "0xcabc"
    chip_path = "/dev/cambricon_dev{}"
    shared_devices = ("/dev/cambricon_ctl", "/dev/cambricon_gdr")
    chip_companions = (
        "/dev/cambricon_ipcm{}",
        "/dev/cambr-msgq:{}",
        "/dev/cambr-rpc:{}",
        "/dev/cmsg_ctrl{}",
        "/dev/commu{}",
    )
    env = MappingProxyType({"NEUWARE_HOME": "/usr/local/neuware"})

    def read(self, output: str) -> list[Device]:
        return read_cnmon(output)
