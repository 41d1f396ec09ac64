"""`launch` of a 5,000-file tree with one line changed, beside `swarm status`, on two lab hosts."""

import itertools
import subprocess
import time

from benchmarks.harness import at_most, lab_cluster, medians, seconds

FILES = 5000


def make_tree(folder):
    for number in range(FILES):
        path = folder / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{line} = {number * line}\n" for line in range(200)))
    git = "git init -q && git add -A && git -c user.name=b -c user.email=b@example.com commit -qm b"
    subprocess.run(git, shell=True, cwd=folder, check=True)


def time_launch(glmctl, tree, mark):
    """Until the command has printed the changed line."""
    (tree / "package0/module0.py").write_text(f"mark = {mark}\n")
    began = time.monotonic()
    process = glmctl.start("launch", "--code", tree, "--", "cat", "package0/module0.py")
    line = process.stdout.readline()
    taken = time.monotonic() - began
    errors = process.communicate()[1]
    if line != f"mark = {mark}\n" or process.returncode:
        raise SystemExit(errors)
    return taken


def measure():
    with lab_cluster(2) as glmctl:
        tree, marks = glmctl.path.parent / "tree", itertools.count()
        make_tree(tree)
        glmctl.up()
        time_launch(glmctl, tree, -1)  # sends the whole tree
        launch, status = medians(
            7,
            lambda: time_launch(glmctl, tree, next(marks)),
            lambda: seconds(glmctl, "swarm", "status"),
        )
    what = "launch of 5,000 files with one line changed, over swarm status"
    yield at_most(2, what, launch, status)
