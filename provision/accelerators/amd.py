"""AMD GPUs: one render node each, and the compute driver's node for all."""

from collections.abc import Sequence

from provision.accelerators.base import Accelerator, Grant, Hardware
from provision.formats.devices import Device, read_rocm_smi

FIRST_RENDER_NODE = 128


class Amd(Accelerator):
    name = "amd"
    tool = "rocm-smi"
    backend = "nccl"
    read_command = "rocm-smi"
    chip_path = "/dev/dri/renderD{}"
    shared_devices = ("/dev/kfd",)

    def chip_at(self, path: str) -> int | None:
        node = super().chip_at(path)
        return None if node is None else node - FIRST_RENDER_NODE

    def path_of(self, chip: int) -> str:
        return super().path_of(FIRST_RENDER_NODE + chip)

    def grant(self, hardware: Hardware, chips: Sequence[int]) -> Grant:
        # rocm-smi needs the rest of ROCm, which is the image's to bring.
        return Grant(devices=super().grant(hardware, chips).devices)

    def read(self, output: str) -> list[Device]:
        return read_rocm_smi(output)
