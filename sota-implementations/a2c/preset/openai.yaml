# @package _global_
# The defaults of OpenAI's a2c code, with the normalisation of its PPO, for continuous actions.
env:
  num_envs: 16
collector:
  frames_per_batch: 80
network:
  initial_log_std: 0.0
reward:
  normalize: true
optim:
  lr: 7.0e-4
  tensorflow: true
loss:
  advantage: td1
  entropy_coeff: 1.0e-4 # the paper's; the code's 0.01 inflates a Gaussian
