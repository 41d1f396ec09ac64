"""Huawei Ascend NPUs, whose driver libraries come from the host."""

from provision.accelerators.base import Accelerator
from provision.formats.devices import Device, read_npu_smi

LIBRARIES = "/usr/local/Ascend/driver/lib64"


class Ascend(Accelerator):
    name = "ascend"
    backend = "hccl"
    tool = "npu-smi"
    read_command = (
        f'env LD_LIBRARY_PATH="{LIBRARIES}/common:{LIBRARIES}/driver'
        '${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" npu-smi info'
    )
    pci_vendor = "0x19e5"
    chip_path = "/dev/davinci{}"
    shared_devices = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
    driver_mounts = (
        "/usr/local/dcmi",
        LIBRARIES,
        "/usr/local/Ascend/driver/version.info",
        "/etc/ascend_install.info",
    )

    def read(self, output: str) -> list[Device]:
        return read_npu_smi(output)
