"""NVIDIA GPUs. The container toolkit maps them, since it must bring the driver's libraries too."""

from collections.abc import Sequence

from provision.accelerators.base import Accelerator, DeviceRequest, Grant, Hardware
from provision.formats.devices import Device, read_nvidia_smi
from provision.formats.devices.nvidia_smi import QUERY


class Nvidia(Accelerator):
    name = "nvidia"
    tool = "nvidia-smi"
    backend = "nccl"
    read_command = f"nvidia-smi --query-gpu={','.join(QUERY)} --format=csv"
    chip_path = "/dev/nvidia{}"

    def grant(self, hardware: Hardware, chips: Sequence[int]) -> Grant:
        return Grant(request=DeviceRequest("", tuple(map(str, chips)), ("gpu",)))

    def read(self, output: str) -> list[Device]:
        return read_nvidia_smi(output)
