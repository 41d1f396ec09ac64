"""GLM across two hosts, through the real launchers, from a wheel installed outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.lab, pytest.mark.trainer]

RANK = """import os, time
if os.environ["RANK"] == os.environ["DYING_RANK"]:
    print("own:", os.environ["NCCL_NOTE"], flush=True)
    raise SystemExit(5)
time.sleep(600)
"""
ALL_REDUCE = """import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print("total:", int(total))
"""
JOBS = {
    "script": "bash /shared/train.sh",
    "torchrun": {
        "run_on": "all",
        "command": "torchrun --nnodes $NNODES --node-rank $NODE_RANK --master-addr $MASTER_ADDR "
        "--master-port $MASTER_PORT --nproc-per-node $NPROC_PER_NODE /shared/all_reduce.py",
    },
}


@pytest.fixture(scope="module", autouse=True)
def cluster(glmctl, lab, tmp_path_factory):
    folder, pip = tmp_path_factory.mktemp("installed"), (sys.executable, "-m", "pip", "-q")
    root = Path(__file__).parents[2]
    subprocess.run([*pip, "install", "--no-deps", "--target", folder, root], check=True)
    glmctl.program = ("env", f"PYTHONPATH={folder}", sys.executable, str(folder / "bin/glmctl"))

    files = {
        "rank.py": RANK,
        "all_reduce.py": ALL_REDUCE,
        "train.sh": 'deepspeed "$@" /shared/rank.py | tee log.txt\nset +x',
    }
    for name, text in files.items():
        lab.hosts[0].run(f"cat > /shared/{name} <<'END'\n{text}\nEND")
    glmctl.describe(
        2,
        image={"base": lab.base_image, "trainer": True, "builder": lab.engine_url},
        nodes=[{"host": h.address, "env": {"NCCL_NOTE": f"{h.name} %n $x"}} for h in lab.hosts[:2]],
        jobs=JOBS,
    ).up()


def test_smoke_trains_across_both_hosts(glmctl):
    log = glmctl("launch", "smoke").stdout
    assert "cmd = pdsh" in log
    assert "using world size: 2 " in log
    losses = [float(loss) for loss in re.findall(r"\| lm loss (\S+) \|", log)]
    assert len(losses) >= 10
    assert losses[-1] < 0.8 * losses[0]


def test_an_unchanged_script_that_exits_0_still_fails_with_its_rank(glmctl):
    second = glmctl.hosts[1]
    result = glmctl("launch", "script", "--env", "DYING_RANK=1", code=1)
    assert f"error: {second.address}: " in result.stderr
    # DeepSpeed forwards NCCL_* from the first host; this host's own value must survive that.
    assert f"own: {second.name} %n $x" in result.stdout
    assert glmctl.hosts[0].run("pgrep -cf '[/]rank.py'", check=False) == "0"


def test_a_launch_on_one_host_is_judged_by_its_log(glmctl):
    run = glmctl.json("launch", "script", "--env", "DYING_RANK=0", "--", "--num_nodes=1", code=1)
    assert "exits with return code = 5" in run["reason"]


def test_torchrun_on_all(glmctl):
    assert glmctl("launch", "torchrun").stdout.count("total: 3") == 2
