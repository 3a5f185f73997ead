# @package _global_
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 300_000
optim:
  lr: 2.0e-3
  eps: 1.0e-5
  initial_square: 1.0
loss:
  advantage: td1
  entropy_coeff: 0.0
