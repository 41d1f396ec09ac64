# An example inventory, for trying `glmctl render`. Its hosts, image and paths do not exist.
name: example
accelerator: nvidia
card: V100-PCIE-32GB
image: {base: "registry.example/pytorch:latest", trainer: true}
mounts: ["/datasets:/datasets:ro"]
storage: /shared/glm
env:
  NCCL_DEBUG: WARN
  PILE_DATASET_PATH: /datasets/pile/
nodes:
  - {host: "gpu[01-02].example", slots: 8}
