"""`launch` of a 5,000-file tree with one line changed, beside `swarm status`, on two lab hosts.

python -m benchmarks.edit_loop
"""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.glmctl import cluster_on
from tests.support.lab import running_ground, running_lab

FILES = 5000
PAIRS = 7
TARGET = 2


def make_tree(folder):
    for number in range(FILES):
        path = folder / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{line} = {number * line}\n" for line in range(200)))
    git = "git init -q && git add -A && git -c user.name=b -c user.email=b@example.com commit -qm b"
    subprocess.run(git, shell=True, cwd=folder, check=True)


def time_status(glmctl):
    began = time.monotonic()
    glmctl("swarm", "status")
    return time.monotonic() - began


def time_launch(glmctl, tree, mark):
    """Until the command has printed the changed line."""
    (tree / "package0/module0.py").write_text(f"mark = {mark}\n")
    began = time.monotonic()
    process = glmctl.start("launch", "--code", tree, "--", "cat", "package0/module0.py")
    line = process.stdout.readline()
    seconds = time.monotonic() - began
    errors = process.communicate()[1]
    if line != f"mark = {mark}\n" or process.returncode:
        raise SystemExit(errors)
    return seconds


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_ground() as ground,
        running_lab(*ground, count=2) as lab,
        cluster_on(lab, Path(scratch)) as glmctl,
    ):
        tree = Path(scratch, "tree")
        make_tree(tree)
        glmctl.describe(2).up()
        time_launch(glmctl, tree, -1)  # sends the whole tree
        pairs = [(time_status(glmctl), time_launch(glmctl, tree, mark)) for mark in range(PAIRS)]
    status, launch = map(statistics.median, zip(*pairs, strict=True))
    ratio = launch / status
    measure = "launch of 5,000 files with one line changed, over swarm status"
    print(f"{measure}: {launch:.2f} s / {status:.2f} s = {ratio:.2f} (target: under {TARGET})")
    rows = [{"measure": measure, "value": ratio, "target": TARGET, "met": ratio < TARGET}]
    Path("build").mkdir(exist_ok=True)
    Path("build/bench.json").write_text(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
