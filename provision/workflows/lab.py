"""`lab up` and `lab down`."""

from provision.lab import lab_down, lab_up

__all__ = ["lab_down", "lab_up"]
