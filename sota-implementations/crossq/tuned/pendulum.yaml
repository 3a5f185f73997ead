# @package _global_
# Small networks, for a good score within a minute or two.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 10_000
  init_random_frames: 1000
network:
  hidden_sizes: [128, 128]
  actor_sizes: [64, 64]
optim:
  batch_size: 128
loss:
  gamma: 0.98
eval:
  interval: 2000
