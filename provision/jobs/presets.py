"""The built-in jobs."""

from provision.jobs.launch_files import render_template

TRAINER = "/opt/glm-trainer/pretrain_glm.py"
SMOKE_SUMMARY = "a tiny GLM for 40 steps, to prove that the cluster trains"
SMOKE_COMMAND = (
    'deepspeed --hostfile /job/hostfile --master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" '
    f"{TRAINER} --block-lm --num-layers 2 --hidden-size 64 --num-attention-heads 4 "
    "--seq-length 64 --train-iters 40 --log-interval 2 --lr-decay-style cosine --warmup 0.25 "
    "--hidden-dropout 0 --attention-dropout 0 "
    '--deepspeed --deepspeed_config "$GLMCTL_FILES/ds_config.json"'
)


def smoke_files() -> dict[str, str]:
    return {"ds_config.json": render_template("ds_config.json.j2", batch=8)}
