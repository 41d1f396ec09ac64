# The GPU side of Cambricon's GLM-XXLarge benchmark: two hosts of eight V100s, on 10 Gb Ethernet.
# Put in your own hosts, image and paths.
version: 1
name: v100
accelerator: nvidia
card: V100-PCIE-32GB

image:
  base: registry.example/pytorch:1.9.0-cuda11.2  # with DeepSpeed 0.3.16
  source: ../GLM

container:
  workdir: /glm
  # The benchmark ran with both. glmctl itself needs neither.
  # privileged: true
  # host_pid: true

mounts: ["/datasets:/datasets"]
storage: /shared/glm  # for checkpoints, run records, and the token cache that GLM's hosts share

env:
  PILE_DATASET_PATH: /datasets/pile/train_00/
  LID_176_PATH: /datasets/pile/glm/fastText/lid.176.bin

nodes:
  - {host: "gpu[01-02].example", slots: 8}
