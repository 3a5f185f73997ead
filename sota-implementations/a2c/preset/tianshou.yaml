# @package _global_
# Tianshou's MuJoCo benchmark, with the longer rollouts and the rate that its README suggests.
env:
  num_envs: 8
collector:
  frames_per_batch: 256
network:
  initial_log_std: -0.5
reward:
  normalize: targets
optim: # torch's RMSprop
  lr: 1.0e-3
  eps: 1.0e-10 # inside the root, so about torch's 1e-5
  initial_square: 0.0
loss:
  advantage: gae
  entropy_coeff: 0.01 # small beside advantages that are not scaled
