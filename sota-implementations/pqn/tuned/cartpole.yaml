# @package _global_
# The authors' settings: 32 environments x 64 steps, and 4 passes of 16 minibatches.
device: cpu # a GPU gains nothing on networks of this size
env:
  num_envs: 32
collector:
  frames_per_batch: 2048
network:
  hidden_sizes: [256, 256]
reward:
  scale: 0.1
exploration:
  epsilon_end: 0.2
  anneal_share: 0.2
optim:
  lr: 1.0e-4
loss:
  lmbda: 0.95
eval:
  interval: 50_000
