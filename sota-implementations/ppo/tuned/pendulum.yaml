# @package _global_
# After the RL Zoo's settings, without its state-dependent noise.
device: cpu # a GPU gains nothing on networks of this size
env:
  num_envs: 4
collector:
  total_frames: 200_000
optim:
  lr: 1.0e-3
loss:
  gamma: 0.9
