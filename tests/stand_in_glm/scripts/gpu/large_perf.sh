# Stands in for the GPU script: positional arguments, and a hostfile beside itself.
MP_SIZE=${3:-8}
source ./config/ds_block_10B.sh
deepspeed --hostfile "$(dirname "$0")/hostfile.txt" --num_nodes "$1" --num_gpus "$2" \
  pretrain_glm.py $gpt_options
