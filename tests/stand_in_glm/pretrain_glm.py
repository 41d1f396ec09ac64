"""Stands in for a GLM checkout. It trains nothing, and keeps the traps that the real one has."""

import argparse
import json
import os
import time
from pathlib import Path

from data_utils import corpora, datasets

TRACKER = "latest_checkpointed_iteration.txt"
WEIGHTS = "mp_rank_00_model_states.pt"

parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("model-parallel-size", "train-iters", "log-interval", "loader-scatter"):
    parser.add_argument(f"--{name}", type=int)
for name in ("save", "load", "experiment-name", "deepspeed_config"):
    parser.add_argument(f"--{name}")
parser.add_argument("--save-interval", type=int, default=5000)
parser.add_argument("--checkpoint-activations", action="store_true")
parser.add_argument("--train-data", nargs="+")
args, _ = parser.parse_known_args()
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

assert os.environ["MASTER_ADDR"] != "set_master_addr"
assert (world // args.model_parallel_size) % (args.loader_scatter or 1) == 0
assert args.train_data == ["pile"]
assert os.listdir(corpora.PATH) and os.path.isfile(datasets.LANGUAGE_MODEL)

cache = os.path.splitext(corpora.PATH)[0] + ".lazy"
if rank == 0:
    os.makedirs(cache, exist_ok=True)
deadline = time.monotonic() + 30
while not os.path.isdir(cache):
    assert time.monotonic() < deadline, "the real one would wait forever"
    time.sleep(0.1)

done = 0
if args.load and Path(args.load, TRACKER).exists():  # else it trains from the start
    done = int(Path(args.load, Path(args.load, TRACKER).read_text(), WEIGHTS).read_text())

if args.save:
    stamped = args.experiment_name + time.strftime("%m-%d-%H-%M")
    saves = Path(args.save, os.path.basename(args.load or stamped))
    saves.mkdir(parents=True, exist_ok=True)

if rank == 0:
    with open(args.deepspeed_config) as config:
        batch = json.load(config)["train_micro_batch_size_per_gpu"]
    print(f"using world size: {world} and model-parallel size: {args.model_parallel_size} ")
    print(f"batch {batch}, recomputing: {args.checkpoint_activations}")
    for step in range(done + 1, args.train_iters + 1):
        if step % args.log_interval == 0:
            print(
                f" iteration {step:8d}/{args.train_iters:8d} |"
                " elapsed time per iteration (ms): 500.0 | learning rate 1.000E-06 |"
                f" lm loss {10 - step / 1e5:.6E} | loss scale 65536.0 |"
            )
            time.sleep(0.05)
        if args.save and (step % args.save_interval == 0 or step == args.train_iters):
            (saves / str(step)).mkdir(exist_ok=True)
            (saves / str(step) / WEIGHTS).write_text(str(step))
            (saves / TRACKER).write_text(str(step))
