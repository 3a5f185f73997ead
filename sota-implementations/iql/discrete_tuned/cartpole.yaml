# @package _global_
# Small networks, and a demo dataset that is made on first use. dataset=... replaces it.
device: cpu # a GPU gains nothing on networks of this size
dataset: demo/cartpole
network:
  hidden_sizes: [64, 64]
  normalize_observations: true
reward:
  scale: 0.1
optim:
  gradient_steps: 15_000
  lr: 1.0e-3
  batch_size: 128
loss:
  gamma: 0.98
  tau: 0.02
  expectile: 0.9
  inverse_temperature: 30.0
