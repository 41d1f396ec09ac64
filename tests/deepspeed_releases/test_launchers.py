"""The rendered files, through each release's real launcher and on through a real shell."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from provision.jobs.launch_files import render_env_file, render_hostfile, shared_env
from tests.spec.reading import read

pytestmark = pytest.mark.trainer

INVENTORY = read("nodes: [gpu02.example, '192.0.2.1:2201', '2001:db8::1']")
MEMBERS = [(INVENTORY.container_name(node), n + 1) for n, node in enumerate(INVENTORY.nodes)]
ORDINARY = {
    "LD_LIBRARY_PATH": "/usr/local/neuware/lib64:/opt/lib",
    "PILE_DATASET_PATH": "/datasets/pile/train_00/",
    "NCCL_SOCKET_IFNAME": "^lo,docker",
    "NCCL_IB_HCA": "mlx5_0:1,mlx5_1:1",
}
# Each ASCII character, alone and wherever a shell or pdsh might treat it specially.
AWKWARD = {
    f"V{code}_{n}": place.format(chr(code))
    for code in range(1, 128)
    for n, place in enumerate(["{}", "{}n", "a{}", "a{}n", "a:{}/b"])
}
SHARED = shared_env([ORDINARY | AWKWARD | {"UID": "7", "RANDOM": "7", "PYTHONPATH": "/lib"}])

STAND_INS = {
    "pdsh": 'printf "%s\\0" "$@" > pdsh.argv',
    "ssh": "exit 0",
    "remote-python": "exec env",
}


@dataclass(frozen=True)
class Launch:
    folder: Path
    hosts: list[str]
    command: str

    def env_of_second_host(self, shell: str) -> dict[str, str]:
        rewrites = {"%n": "1", "%h": self.hosts[1], "%u": "root", "%%": "%"}  # as pdsh does
        command = re.sub("%[nhu%]", lambda match: rewrites[match[0]], self.command)
        output = subprocess.check_output([shell, "-c", command], env=bare_env(self.folder))
        return dict(line.split("=", 1) for line in output.decode().splitlines())


def bare_env(folder: Path) -> dict[str, str]:
    return {"PATH": f"{folder}:{os.defpath}", "HOME": str(folder), "DS_ACCELERATOR": "cpu"}


@pytest.fixture(scope="module")
def launch(launcher: list[str], tmp_path_factory: pytest.TempPathFactory) -> Launch:
    folder = tmp_path_factory.mktemp("launch").resolve()
    (folder / "hostfile.txt").write_text(render_hostfile(MEMBERS))
    (folder / ".deepspeed_env").write_text(render_env_file(SHARED))
    for name, script in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    arguments = ["--hostfile", "hostfile.txt", "--master_addr", MEMBERS[0][0], "train.py"]
    subprocess.run([*launcher, *arguments], cwd=folder, env=bare_env(folder), check=True)

    argv = (folder / "pdsh.argv").read_text().split("\0")
    hosts, *command = argv[argv.index("-w") + 1 :]
    return Launch(folder, hosts.split(","), " ".join(command))


def test_hosts_and_slots_arrive_in_order(launch: Launch) -> None:
    (encoded,) = re.findall(r"--world_info=(\S+)", launch.command)
    world = json.loads(base64.urlsafe_b64decode(encoded))
    assert [(host, len(slots)) for host, slots in world.items()] == MEMBERS
    assert launch.hosts == list(world)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_every_shared_value_arrives_unchanged(launch: Launch, shell: str) -> None:
    assert ORDINARY.items() <= SHARED.items() <= launch.env_of_second_host(shell).items()


def test_the_work_folder_stays_on_the_python_path(launch: Launch) -> None:
    assert launch.env_of_second_host("sh")["PYTHONPATH"] == str(launch.folder)
