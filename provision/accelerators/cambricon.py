"""Cambricon MLUs. A card may hold two chips, and each is a device of its own."""

from provision.accelerators.base import Accelerator


class Cambricon(Accelerator):
    name = "cambricon"
    tool = "cnmon"
    chip_path = "/dev/cambricon_dev{}"
    shared_devices = ("/dev/cambricon_ctl", "/dev/cambricon_gdr")
    chip_companions = (
        "/dev/cambricon_ipcm{}",
        "/dev/cambr-msgq:{}",
        "/dev/cambr-rpc:{}",
        "/dev/cmsg_ctrl{}",
        "/dev/commu{}",
    )
