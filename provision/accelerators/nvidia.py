"""NVIDIA GPUs. The container toolkit maps them, since it must bring the driver's libraries too."""

from collections.abc import Sequence

from provision.accelerators.base import Accelerator, DeviceRequest, Grant, Hardware


class Nvidia(Accelerator):
    name = "nvidia"
    tool = "nvidia-smi"
    chip_path = "/dev/nvidia{}"

    def grant(self, hardware: Hardware, chips: Sequence[int]) -> Grant:
        return Grant(request=DeviceRequest("", tuple(map(str, chips)), ("gpu",)))
