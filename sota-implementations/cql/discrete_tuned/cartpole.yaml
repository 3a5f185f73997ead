# @package _global_
# Small networks, and a demo dataset that is made on first use. dataset=... replaces it.
device: cpu # a GPU gains nothing on networks of this size
dataset: demo/cartpole
network:
  hidden_sizes: [64, 64]
  normalize_observations: true
optim:
  gradient_steps: 20_000
  lr: 1.0e-3
loss:
  tau: 0.01
