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
optim: # TensorFlow's RMSprop
  lr: 7.0e-4
  eps: 1.0e-5
  initial_square: 1.0
loss:
  advantage: td1
  entropy_coeff: 1.0e-4 # the paper's; the code's 0.01 inflates a Gaussian
