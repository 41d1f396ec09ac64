"""`swarm up --dry-run` on 100 and 1,000 bare hosts: real SSH on loopback, replayed answers."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Row, at_most
from benchmarks.replayed_answers import IMAGE
from benchmarks.replayed_hosts import name_of

FEW, MANY, REPEATS = 100, 1000, 2
LABEL = "real SSH on loopback, replayed answers"
# It tells its own peak: the kernel's figure for a child starts at the size of its parent.
GLMCTL = """import atexit, sys, provision.cli
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
provision.cli.main()"""


def measure():
    with replayed_hosts(FEW) as few, replayed_hosts(MANY) as many:
        rounds = [(dry_run(few, FEW), dry_run(many, MANY)) for _ in range(REPEATS)]
    few_seconds, many_seconds = (
        statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True)
    )
    title = f"CPU time of swarm up --dry-run, 1,000 hosts over 100 ({LABEL})"
    yield at_most(12, title, many_seconds, few_seconds)
    few_peak, peak = (max(peak for _, peak in runs) for runs in zip(*rounds, strict=True))
    title = f"peak GB of swarm up --dry-run, 1,000 hosts ({LABEL})"
    yield Row(title, peak / 1e9, 1, peak < 1e9, f"{peak / 1e6:.0f} MB; {few_peak / 1e6:.0f} at 100")


@contextmanager
def replayed_hosts(count):
    """The home folder of an operator who knows these hosts. Another process plays them."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        (home / ".ssh").mkdir()
        nodes = [name_of(number) for number in range(count)]
        inventory = {"accelerator": "cpu", "image": IMAGE, "nodes": nodes}
        (home / "glmctl.yaml").write_text(json.dumps(inventory))
        command = [sys.executable, "-m", "benchmarks.replayed_hosts", home / ".ssh", str(count)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline(), "the replaying server did not start"
            yield home


def dry_run(home, count):
    """CPU seconds and peak bytes of glmctl alone, for a plan that covers every host."""
    # Neither this machine's agent nor its engine has a part in it.
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{home}/none"}
    words = ["swarm", "up", "--dry-run", "--json", "-i", home / "glmctl.yaml"]
    with tempfile.TemporaryFile("w+") as plan, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-c", GLMCTL, *words]
        glmctl = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=plan, stderr=errors
        )
        _, status, usage = os.wait4(glmctl.pid, 0)
        glmctl.returncode = os.waitstatus_to_exitcode(status)
        plan.seek(0)
        errors.seek(0)
        assert glmctl.returncode == 0, errors.read()
        changes = json.load(plan)["changes"]
        peak_kib = int(re.search(r"VmHWM:\s*(\d+)", errors.read())[1])
    assert len({one["host"] for one in changes if "container" in one["change"]}) == count
    return usage.ru_utime + usage.ru_stime, peak_kib << 10
