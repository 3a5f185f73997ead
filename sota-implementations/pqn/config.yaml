# PQN on vectors, with CleanRL's classic-control settings. The authors' are in tuned/cartpole.yaml.
defaults:
  - run
  - _self_
  - env: default
  - optional tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: CartPole-v1
  num_envs: 4

collector:
  total_frames: 500_000
  frames_per_batch: 512 # one rollout, over all environments

network:
  hidden_sizes: [120, 84] # images get the convolutional network instead
  normalize_observations: false # by running statistics; never images

reward:
  scale: 1.0

exploration:
  epsilon_start: 1.0
  epsilon_end: 0.05
  anneal_share: 0.5 # of the budget

optim:
  lr: 2.5e-4
  anneal_lr: true # linearly to 0
  epochs: 4 # passes over each rollout
  batch_size: 128 # frames
  max_grad_norm: 10.0

loss:
  gamma: 0.99
  lmbda: 0.65 # 0 is one-step Q-learning

checkpoint:
  interval: 100_000
