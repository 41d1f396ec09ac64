"""What the lab needs of this machine."""

import os
import shutil
import sys

from provision.errors import BadInput, Problem

_PACKAGES = {
    "dockerd": "docker.io",
    "tini": "tini",
    "unshare": "util-linux",
    "debootstrap": "debootstrap",
}


def search_path() -> str:
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def is_root() -> bool:
    return os.geteuid() == 0


def has(program: str) -> bool:
    return shutil.which(program, path=search_path()) is not None


def check_can_run_an_engine() -> None:
    if sys.platform != "linux":
        raise BadInput(Problem("the lab needs Linux", "Run it in a Linux virtual machine."))
    problems = []
    if missing := [program for program in _PACKAGES if not has(program)]:
        packages = " ".join(_PACKAGES[program] for program in missing)
        problems.append(
            Problem(
                f"no Docker engine answers, and to start one the lab lacks {', '.join(missing)}",
                f"Run `sudo apt-get install -y {packages}`.",
            )
        )
    if not is_root():
        problems.append(
            Problem(
                "no Docker engine answers this user, and only root can start one",
                "Run this as root; or start Docker, run `sudo usermod -aG docker $USER` "
                "and log in again.",
            )
        )
    if problems:
        raise BadInput(*problems)
