# @package _global_
defaults:
  - /preset/openai
  - _self_
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 300_000
optim:
  lr: 2.0e-3
loss:
  entropy_coeff: 0.0
