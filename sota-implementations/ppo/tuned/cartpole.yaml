# @package _global_
# Fewer, larger updates, for a good score within a minute.
device: cpu # a GPU gains nothing on networks of this size
env:
  num_envs: 8
collector:
  total_frames: 60_000
  frames_per_batch: 1024
optim:
  lr: 1.0e-3
  batch_size: 256
eval:
  interval: 20_000
