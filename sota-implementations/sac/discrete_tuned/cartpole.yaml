# @package _global_
# Small networks, for a good score within a minute or two.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 60_000
  frames_per_batch: 4
replay_buffer:
  n_step: 3
network:
  hidden_sizes: [64, 64]
optim:
  lr: 1.0e-3
  batch_size: 128
  utd_ratio: 0.5
loss:
  initial_alpha: 0.2
  target_entropy_share: 0.7
