# The MLU side of Cambricon's GLM-XXLarge benchmark: two hosts of eight MLU370-X8 cards, on
# 200 Gb InfiniBand. Put in your own hosts, image and paths.
version: 1
name: mlu370
accelerator: cambricon
card: MLU370-X8

image:
  base: registry.example/neuware:2.7.2  # with PyTorch 1.6.0 and DeepSpeed 0.3.13
  source: ../GLM

container:
  shm: 100gb
  workdir: /glm
  activate: /torch/venv3/pytorch/bin/activate
  # The benchmark ran privileged. glmctl maps the devices one by one instead.
  # privileged: true

mounts: ["/datasets:/datasets"]
storage: /shared/glm  # for checkpoints, run records, and the token cache that GLM's hosts share

env:
  PILE_DATASET_PATH: /datasets/pile/train_00/
  LID_176_PATH: /datasets/pile/glm/fastText/lid.176.bin

nodes:
  - {host: "mlu[01-02].example", slots: 16}  # two chips, so two devices, a card
