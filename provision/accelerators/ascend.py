"""Huawei Ascend NPUs, whose driver libraries come from the host."""

from provision.accelerators.base import Accelerator
from provision.formats.devices import Device, read_npu_smi


class Ascend(Accelerator):
    name = "ascend"
    tool = "npu-smi"
    backend = "hccl"
    read_command = "npu-smi info"
    chip_path = "/dev/davinci{}"
    shared_devices = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
    driver_mounts = (
        "/usr/local/dcmi",
        "/usr/local/Ascend/driver/lib64",
        "/usr/local/Ascend/driver/version.info",
        "/etc/ascend_install.info",
    )

    def read(self, output: str) -> list[Device]:
        return read_npu_smi(output)
