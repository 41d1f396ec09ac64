# Stands in for the MLU script: its own paths and sizes, a placeholder, and exit code 0.
export PORTED=1 PYTHONPATH=.
export PILE_DATASET_PATH="/elsewhere/pile"
export LID_176_PATH="/elsewhere/lid.bin"
MASTER_ADDR="set_master_addr"
NUM_WORKERS=64
NUM_MLUS_PER_WORKER=4
MP_SIZE=1
source ./config/ds_block_10B.sh
echo PORTED=1 >>.deepspeed_env
line="deepspeed --master_addr $MASTER_ADDR --hostfile ./hostfile.txt --num_nodes $NUM_WORKERS \
  --num_gpus $NUM_MLUS_PER_WORKER pretrain_glm.py $(echo $gpt_options) | tee log.txt"
eval "$line"
