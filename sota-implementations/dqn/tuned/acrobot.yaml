# @package _global_
# The RL Zoo's settings.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 100_000
  frames_per_batch: 4
  init_random_frames: 0
replay_buffer:
  size: 50_000
network:
  hidden_sizes: [256, 256]
exploration:
  epsilon_end: 0.1
  anneal_frames: 12_000
optim:
  lr: 6.3e-4
  utd_ratio: 1
  max_grad_norm: 10
loss:
  huber: true
  target_interval: 250
