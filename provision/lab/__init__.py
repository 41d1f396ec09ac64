"""Practice hosts on this machine, each with a real sshd and a Docker engine of its own."""

from provision.lab.cards import fit_cards
from provision.lab.down import lab_down
from provision.lab.hosts import LabHost
from provision.lab.up import Lab, lab_up

__all__ = ["Lab", "LabHost", "fit_cards", "lab_down", "lab_up"]
