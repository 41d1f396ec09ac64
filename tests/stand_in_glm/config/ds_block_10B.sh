gpt_options="--experiment-name stand-in --model-parallel-size $MP_SIZE --loader-scatter 32
  --train-iters 250000 --log-interval 50 --save /proc/nowhere --checkpoint-activations --fp16
  --train-data pile cc-news --deepspeed_config /nowhere.json"
