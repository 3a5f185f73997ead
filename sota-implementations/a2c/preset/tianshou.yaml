# @package _global_
# After Tianshou's MuJoCo benchmark, which has torch's RMSprop.
network:
  initial_log_std: -0.5
optim:
  eps: 1.0e-10 # inside the root, so about torch's 1e-5
  initial_square: 0.0
loss:
  advantage: gae
