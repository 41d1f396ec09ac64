"""A preset under `launch`, beside the same command typed in the first container."""

import io
import re
import statistics
import tarfile
import time

from benchmarks.harness import at_most, lab_cluster
from tests.support.lab import start_training_image

JOB = ("tiny-perf", "--set", "steps=250")
PAIRS = 4
WARM_UP_LINES = 3
# The clock starts in the container: whoever types it is there already.
BY_HAND = """date +%s.%N
bash /shared/by-hand/launch.sh </dev/null 2>&1 | { grep -qm1 'lm loss'; date +%s.%N; cat; }
"""


def step_ms(log):
    """The mean, since supervision would show as rare slow steps."""
    return statistics.mean(map(float, re.findall(r"\(ms\): (\S+)", log)[WARM_UP_LINES:]))


def launched(glmctl):
    began, follower = time.monotonic(), glmctl.start("launch", *JOB)
    next(line for line in follower.stdout if "lm loss" in line)
    taken = time.monotonic() - began
    follower.kill()  # it would run on the operator's machine, not on the hosts' cores
    follower.communicate()
    newest = "cd $(ls -d /shared/lab/runs/* | tail -n 1)"
    ended = 'until grep -q \'"ended": "\' state.json; do sleep 2; done'
    return taken, step_ms(glmctl.hosts[0].run(f"{newest}; {ended}; cat attempt-1/output.log"))


def by_hand(glmctl):
    """With the supervisor frozen, so that it takes no cycle from this side."""
    first = glmctl.hosts[0]
    supervisor = first.run("docker ps -qf name=supervisor")
    first.run(f"docker pause {supervisor}")
    said = glmctl("shell", stdin=BY_HAND).stdout
    began, stepped, log = said.split("\n", 2)
    first.run(f"docker unpause {supervisor}")
    return float(stepped) - float(began), step_ms(log)


def render_for_hands(glmctl):
    folder, packed = glmctl.path.parent / "by-hand", io.BytesIO()
    glmctl("render", *JOB, "--out", folder)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(folder, folder.name)
    glmctl.hosts[0].container.put_archive("/shared", packed.getvalue())


def measure():
    with lab_cluster(2) as glmctl:
        glmctl.describe(2, image=start_training_image(glmctl.lab).result()).up()
        render_for_hands(glmctl)
        glmctl("launch", "smoke", "--set", "steps=2")  # warms the disk's cache for both
        pairs = [(*launched(glmctl), *by_hand(glmctl)) for _ in range(PAIRS)]
    start, step, their_start, their_step = map(statistics.median, zip(*pairs, strict=True))
    yield at_most(1.1, "launch to the first step, over deepspeed typed by hand", start, their_start)
    yield at_most(1.02, "step time under glmctl, over the same job by hand", step, their_step, "ms")
