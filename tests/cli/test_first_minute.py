"""The wheel, and what a newcomer does with it before there is any cluster."""

import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.build import build_wheel

from provision.cli.examples import FIRST_MINUTE
from tests.support.manual import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        with zipfile.ZipFile(folder / build_wheel(str(folder))) as archive:
            archive.extractall(folder)
    return folder


def files_in(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found if path.is_file()}


def test_the_wheel_carries_everything(wheel):
    wanted = files_in(ROOT / "provision")
    for name in ("templates", "images", "inventory", "examples"):
        wanted |= {"data" / Path(name, path) for path in files_in(ROOT / name)}
    assert {Path("py.typed"), Path("node/node.sh")} < wanted == files_in(wheel / "provision")
    [about] = wheel.glob("*.dist-info")
    assert "License-Expression: Apache-2.0" in (about / "METADATA").read_text(encoding="utf-8")
    assert (about / "licenses/LICENSE").is_file()


def test_from_the_wheel_with_no_docker_no_ssh_and_an_ascii_terminal(wheel, tmp_path):
    env = {"PYTHONPATH": str(wheel), "HOME": str(tmp_path), "PYTHONIOENCODING": "ascii"}

    def run(line, folder):
        argv = [sys.executable, "-m", "provision", *shlex.split(line)[1:]]
        return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)

    told = run("glmctl examples demo", tmp_path).stderr
    assert "made up" in told and all(line in told for line in FIRST_MINUTE)
    rendered, explained, compared = done = [run(line, tmp_path / "demo") for line in FIRST_MINUTE]
    assert [(one.returncode, one.stderr) for one in done] == [(0, ""), (1, ""), (0, "")]
    assert "rendered/launch.sh" in rendered.stdout
    assert (tmp_path / "demo/rendered/hostfile.txt").read_text().count("slots=8") == 2
    assert explained.stdout.startswith("example-gpu02: ") and "shm_too_small" in explained.stdout
    assert compared.stdout.startswith("made-up-b.log against made-up-a.log")
    assert "speed-up 1.60x" in compared.stdout


def test_examples_overwrite_nothing(here):
    listed = here("examples", "demo").out
    assert here("examples", "demo").out == listed
    Path("demo/finetune.py").write_text("mine")
    Path("demo/cluster.yaml").unlink()
    os.remove("demo/jobs.yaml")
    os.symlink("elsewhere", "demo/jobs.yaml")
    refusal = here("examples", "demo", code=2).err
    assert "demo/finetune.py: exists" in refusal and "demo/jobs.yaml: exists" in refusal
    assert Path("demo/finetune.py").read_text() == "mine"
    assert not Path("demo/cluster.yaml").exists() and not Path("demo/elsewhere").exists()
    assert "cannot be written" in here("examples", "demo/finetune.py", code=2).err
