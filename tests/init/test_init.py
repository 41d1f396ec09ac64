"""`init` where it needs no lab: from files, and against an sshd on the loopback."""

import json
import os
import pty
import re
import subprocess

import pytest

from provision.errors import BadInput
from provision.spec import load_inventory, parse_inventory
from provision.workflows.init import init
from tests.support.glmctl import GLMCTL
from tests.support.sshd import LOOPBACK, Site, free_port, make_key


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("GLMCTL_INVENTORY", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "hostfile").write_text("gpu01 slots=8\ngpu02 slots=8\nroot@big slots=16\n")
    return tmp_path


def glmctl(line, code=0, stdin=subprocess.DEVNULL):
    result = subprocess.run([*GLMCTL, *line.split()], stdin=stdin, capture_output=True, text=True)
    assert result.returncode == code, result.stderr
    return result


def test_the_command_converts_and_names_the_next(folder):
    (folder / "env").write_text("export UMASK=0755\nHF_TOKEN=hunter2\n")
    result = glmctl("init --from hostfile --env-file env --accelerator MLU --out c.yaml --json")
    said = json.loads(result.stdout)
    assert (said["accelerator"], said["assumed_accelerator"]) == ("cambricon", None)
    assert said["nodes"][2] == {"host": "big", "slots": 16, "address": None}
    assert said["text"] == (folder / "c.yaml").read_text()
    assert '{host: "gpu[01-02]", slots: 8}' in said["text"]
    assert load_inventory(folder / "c.yaml").env == {"UMASK": "0755"}
    assert "HF_TOKEN is left out" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr
    assert result.stderr.endswith("Next: glmctl -i c.yaml doctor\n")


def test_an_assumed_accelerator_is_called_so_everywhere():
    new = init(source="hostfile")
    assert (new.accelerator, new.assumed_accelerator) == (None, "nvidia")
    assert "accelerator: nvidia  # ASSUMED" in new.text
    assert "`nvidia` is assumed" in new.warnings[0].cause


def test_options_fill_what_a_host_leaves_open_and_paths_survive_the_move(folder):
    (folder / "site").mkdir()
    options = {"user": "ops", "key": "id", "name": "a", "image": "v/p:1", "storage": "/s"}
    inventory = load_inventory(init(source="hostfile", out="site/c.yaml", **options).inventory)
    assert [node.ssh.user for node in inventory.nodes] == ["ops", "ops", "root"]
    assert inventory.ssh.key == folder / "id"
    assert (inventory.name, inventory.image.base, inventory.storage) == ("a", "v/p:1", "/s")


def test_the_hints_work_once_they_are_uncommented(folder):
    settings, hints = init(source="hostfile", dry_run=True).text.split("\n\n")
    inventory = parse_inventory(f"{settings}\n{re.sub(r'(?m)^# ', '', hints)}", folder / "c.yaml")
    assert inventory.image.base and inventory.storage and inventory.jobs["train"].code
    assert os.listdir() == ["hostfile"]


def test_a_file_is_replaced_only_by_leave(folder):
    mine = folder / "mine.yaml"
    mine.write_text("mine")
    mine.chmod(0o600)
    (folder / "glmctl.yaml").symlink_to(mine)
    assert "Add --force" in glmctl("init --from hostfile", code=2).stderr
    assert "exists already" in init(source="hostfile", dry_run=True).warnings[-1].cause
    init(source="hostfile", dry_run=True, force=True)
    with pytest.raises(BadInput, match="exists already"):
        init(source="hostfile", force=lambda path: False)
    assert mine.read_text() == "mine"

    assert init(source="hostfile", force=True).text == mine.read_text()
    assert mine.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["glmctl.yaml", "hostfile", "mine.yaml"]


def test_on_a_terminal_it_asks(folder):
    (folder / "glmctl.yaml").write_text("mine")
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
        keyboard.write(b"y\n")
        assert "Replace it?" in glmctl("init --from hostfile", stdin=terminal).stderr
    assert len(load_inventory(folder / "glmctl.yaml").nodes) == 3


def test_a_failed_write_leaves_the_old_file_and_no_other(folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (folder / "glmctl.yaml").write_text("mine")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(BadInput, match="No space left"):
        init(source="hostfile", force=True)
    assert (folder / "glmctl.yaml").read_text() == "mine"
    assert sorted(os.listdir()) == ["glmctl.yaml", "hostfile"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "either hosts, or --from"),
        ({"hosts": LOOPBACK, "source": "hostfile"}, "either hosts, or --from"),
        ({"hosts": [LOOPBACK, f"{LOOPBACK}:22"]}, "listed twice"),
        ({"hosts": "a;b"}, "is not a host"),
        ({"source": "absent"}, "absent: cannot read"),
        ({"source": "hostfile", "accelerator": "nvidea"}, "--accelerator: unknown value"),
        ({"source": "hostfile", "port": 0}, "--port: '0' is out of range"),
        ({"source": "hostfile", "storage": "here"}, "--storage: 'here' is not an absolute"),
        ({"source": "hostfile", "out": "no/c.yaml"}, "its folder does not exist"),
        ({"source": "hostfile", "out": ".", "force": True}, "is not a file"),
    ],
)
def test_bad_usage(arguments, said):
    with pytest.raises(BadInput, match=said):
        init(**arguments)
    assert os.listdir() == ["hostfile"]


def test_every_host_that_cannot_be_looked_at_is_named(folder):
    site = Site(folder)
    try:
        ports = [site.serve().port, site.serve(known=False).port, free_port()]
        hosts = [f"{LOOPBACK}:{port}" for port in ports]
        with pytest.raises(BadInput) as refusal:
            init(hosts, key=make_key(folder / "wrong"))
    finally:
        for server in site.servers:
            server.stop()
    fixes = {problem.where: problem.fix for problem in refusal.value.problems}
    for host, option in zip(hosts, ["--key", "--accept-host-keys", "--port"], strict=True):
        assert option in fixes[host]
    assert not (folder / "glmctl.yaml").exists()
