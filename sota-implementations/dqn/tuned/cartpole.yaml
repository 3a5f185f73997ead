# @package _global_
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 150_000
  init_random_frames: 1000
replay_buffer:
  size: 150_000
  n_step: 3
exploration:
  anneal_frames: 20_000
optim:
  lr: 5.0e-4
  utd_ratio: 0.2
loss:
  double: true
  huber: true
