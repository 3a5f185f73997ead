# @package _global_
# Small networks, and a demo dataset that is made on first use. dataset=... replaces it.
device: cpu # a GPU gains nothing on networks of this size
dataset: demo/pendulum
network:
  hidden_sizes: [64, 64]
  normalize_observations: true
optim:
  gradient_steps: 12_000
  actor_lr: 1.0e-3
  critic_lr: 1.0e-3
  batch_size: 128
loss:
  gamma: 0.98
  tau: 0.01
  num_actions: 4
  cloning_steps: 1000
