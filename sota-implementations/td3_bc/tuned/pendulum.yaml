# @package _global_
# Small networks, and a demo dataset that is made on first use. dataset=... replaces it.
device: cpu # a GPU gains nothing on networks of this size
dataset: demo/pendulum
network:
  hidden_sizes: [64, 64]
optim:
  gradient_steps: 30_000
  lr: 1.0e-3
  batch_size: 128
loss:
  gamma: 0.98
  tau: 0.02
  q_weight: 1000.0 # the data's actions are poor, so there is little to clone
