"""A newcomer's way through cluster.md and training.md: their sh blocks as they stand, in order.

A block is left out if the line before it is `<!-- not on the lab: WHY -->`.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.manual import DOCS, ROOT, examples

pytestmark = [pytest.mark.lab, pytest.mark.trainer, pytest.mark.long]

PAGES = [DOCS / "cluster.md", DOCS / "training.md"]
EXAMPLES = [e for e in examples("sh", PAGES) if not e.note.startswith("not on the lab")]
EXAMPLES.sort(key=lambda example: "swarm down" in example.text)
SCRIPTS = {"train.py": "regression_deepspeed.py", "train_ddp.py": "regression_ddp.py"}
# What the pages promise, by words of the example that shows it.
PRINTS = {
    "glmctl logs": "step 50: loss .* on 2 ranks",
    "torchrun": "step 50: loss .* on 2 ranks",
    "--secret": r"(?m)^\*\*\*$",
}
LEAVES = {"--html": ["loss.html", "saves/latest"], "copies": ["copies/gpu01/train.py"]}


@dataclass
class Newcomer:
    folder: Path
    env: dict
    hosts: dict  # example host: lab host's address
    edits: dict  # what they add to the inventory that `init` writes

    def on_lab(self, text):
        return re.sub(r"\bgpu\d+", lambda name: self.hosts[name[0]], text)

    def run(self, script):
        done = subprocess.run(
            ["sh", "-exc", self.on_lab(script)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def edit_inventory(self):
        yaml, path = YAML(), self.folder / "glmctl.yaml"
        inventory = yaml.load(path)
        inventory.update(self.edits)
        yaml.dump(inventory, path)


@pytest.fixture(scope="module")
def newcomer(lab, training_image, tmp_path_factory):
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("project")
    (home / ".ssh").mkdir()
    strangers = " ".join(["*", *(f"!{host.address}" for host in lab.hosts)])
    (home / ".ssh/config").write_text(
        f"Host {strangers}\nProxyCommand false\n"  # so that no example host is ever dialled
        f'Host *\nUser root\nIdentityFile "{lab.key}"\nUserKnownHostsFile "{lab.known_hosts}"\n'
    )
    (home / "glmctl").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m provision "$@"\n')
    (home / "glmctl").chmod(0o755)
    for name, script in SCRIPTS.items():
        shutil.copy(ROOT / "examples" / script, folder / name)

    site, jobs = (YAML(typ="safe").load(examples("yaml", [page])[0].text) for page in PAGES)
    limits = {"shm": "1gb", "memlock": "8mb"}
    edits = {"image": training_image, "container": limits, "storage": site["storage"], **jobs}
    hosts = dict(zip(site["nodes"], (host.address for host in lab.hosts), strict=False))
    env = {name: value for name, value in os.environ.items() if name != "GLMCTL_INVENTORY"}
    env |= {"HOME": str(home), "PATH": f"{home}:{env['PATH']}", "HF_TOKEN": "hf_not_a_token"}
    person = Newcomer(folder, env, hosts, edits)
    yield person
    person.run("glmctl swarm down --force --purge")
    lab.hosts[0].run("rm -rf /shared/*")


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_the_example_runs(newcomer, example):
    output = newcomer.run(example.text)
    if "glmctl init" in example.text:
        newcomer.edit_inventory()
    for words, pattern in PRINTS.items():
        assert words not in example.text or re.search(pattern, output), output
    for words, paths in LEAVES.items():
        for path in paths if words in example.text else ():
            assert (newcomer.folder / newcomer.on_lab(path)).is_file()
