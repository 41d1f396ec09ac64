"""GLM across two hosts, through the real launchers, from a wheel installed outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from provision.lab import fit_cards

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


def training_image(lab):
    return {"base": lab.base_image, "trainer": True, "builder": lab.engine_url}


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
        image=training_image(lab),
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
    assert "samples/s" in log.rpartition("lm loss")[2]


def test_a_sweep_across_hosts_matches_the_loss_without_model_parallelism(glmctl):
    result = glmctl("launch", "smoke", "--sweep", "model_parallel=2,3")
    assert "using world size: 2 and model-parallel size: 2" in result.stderr
    assert "does not divide 2 devices" in result.stdout
    compared = glmctl.json("compare", "run-0001", "run-0002")
    assert compared["loss_max_difference"] < 1e-3
    report = glmctl.json("report")
    assert (report["efficiency"], report["software"]["deepspeed"]) == (None, "0.20.3")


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


@pytest.fixture(scope="module")
def checkout(glmctl, lab):
    """Simulated MLUs, a stand-in for the user's GLM, and a data set that hosts do not share."""
    for host in lab.hosts[:2]:
        fit_cards(host.container, "cambricon")
        host.run("mkdir -p /datasets/pile; touch /datasets/pile/00.jsonl /datasets/lid.bin")
    packed = subprocess.check_output(["tar", "-c", "-C", Path(__file__).parents[1], "stand_in_glm"])
    lab.hosts[0].container.put_archive("/shared", packed)
    glmctl.describe(
        2,
        accelerator="cambricon",
        simulated=True,
        card={"memory": "1tb"},
        image=training_image(lab),
        container={"memlock": "8mb", "workdir": "/glm"},
        mounts=["/datasets:/datasets:ro", "/shared/stand_in_glm:/glm:ro"],
        env={"PILE_DATASET_PATH": "/datasets/pile/", "LID_176_PATH": "/datasets/lid.bin"},
        nodes=[{"host": host.address, "slots": 8} for host in lab.hosts[:2]],
    ).up()
    yield
    for host in lab.hosts[:2]:
        fit_cards(host.container, "cpu")
        host.run("rm -r /datasets")


@pytest.mark.parametrize(
    ("trainer", "words"), [("vendor", ()), ("thudm", ("--set", "trainer=thudm"))]
)
def test_xxlarge_steps_around_a_checkouts_traps(glmctl, checkout, trainer, words):
    result = glmctl("launch", "xxlarge-acc", "--set", "steps=200", *words)
    assert "using world size: 16 and model-parallel size: 8" in result.stdout
    assert "batch 21, recomputing: True" in result.stdout
    assert "simulated" in result.stdout.rpartition("lm loss")[2]
    run, report = glmctl.json("runs")[0], glmctl.json("report")
    assert glmctl.hosts[1].run(f"ls {run['save_dir']}") == "xxlarge-acc"
    assert (report["samples_per_s"], report["efficiency"]) == (84, None)
    assert (report["hardware"]["card"], report["hardware"]["cards"]) == ("MLU370-X8", 8)
    assert f'"trainer": "{trainer}"' in glmctl.hosts[1].run(f"cat {run['folder']}/request.json")


def test_a_missing_data_set_is_refused_with_its_flag(glmctl, checkout):
    told = glmctl("launch", "xxlarge-perf", "--set", "data=/datasets/none", code=2).stderr
    assert "the data set is not at /datasets/none" in told
    assert "--set data=PATH" in told
