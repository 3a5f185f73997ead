# @package _global_
# The RL Zoo's settings.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 120_000
  frames_per_batch: 16
  init_random_frames: 1000
network:
  hidden_sizes: [256, 256]
exploration:
  epsilon_end: 0.07
  anneal_frames: 24_000
optim:
  lr: 4.0e-3
  utd_ratio: 0.5
  max_grad_norm: 10
loss:
  gamma: 0.98
  huber: true
  target_interval: 600
