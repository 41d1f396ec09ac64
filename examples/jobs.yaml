# Add these to an inventory in this folder. The last needs `pip: [transformers, accelerate]` under
# `image`.
jobs:
  with-deepspeed:  # deepspeed starts the other hosts itself
    code: .
    command: deepspeed --master_port $MASTER_PORT regression_deepspeed.py

  with-torchrun:  # torchrun and accelerate run once on each host
    code: .
    run_on: all
    command: >-
      torchrun --nnodes $NNODES --node-rank $NODE_RANK --nproc-per-node $NPROC_PER_NODE
      --master-addr $MASTER_ADDR --master-port $MASTER_PORT regression_ddp.py

  finetune:
    code: .
    run_on: all
    command: >-
      accelerate launch --multi_gpu --num_machines $NNODES --machine_rank $NODE_RANK
      --num_processes $((NNODES * NPROC_PER_NODE))
      --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT finetune.py
