# Recurrent PPO: PPO's losses, on rollouts of several environments that are cut into sequences.
defaults:
  - run
  - _self_
  - env: default
  - optional recurrent_tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: CartPole-v1
  num_envs: 8

collector:
  total_frames: 1_000_000
  frames_per_batch: 1024 # one rollout, over all environments

network:
  memory_size: 64 # units of each LSTM
  hidden_sizes: [64] # after it
  normalize_observations: true # by running statistics; never images

reward:
  normalize: true # divide by the running deviation of the discounted return

optim:
  lr: 1.0e-3
  anneal_lr: true # linearly to 0
  eps: 1.0e-5
  epochs: 10 # passes over each rollout
  batch_size: 256 # frames
  sequence_length: 16 # steps that a gradient flows back; the memory itself lasts the episode
  max_grad_norm: 0.5

loss:
  gamma: 0.99
  advantage: gae # or td0, td1, td_lambda
  lmbda: 0.95 # for gae and td_lambda
  normalize_advantage: true # within each minibatch
  clip_epsilon: 0.2
  anneal_clip: false # linearly to 0
  clip_value: false
  critic_coeff: 0.5 # of half the squared error
  entropy_coeff: 0.0

checkpoint:
  interval: 100_000
