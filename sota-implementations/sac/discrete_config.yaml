# Discrete SAC: SAC's sizes and rates, with the author's entropy target and Adam epsilon.
defaults:
  - replay
  - _self_
  - env: default
  - optional discrete_tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: CartPole-v1

collector:
  total_frames: 100_000
  frames_per_batch: 1 # between two rounds of updates
  init_random_frames: 1000

network:
  hidden_sizes: [256, 256]
  normalize_observations: false # by running statistics

optim:
  lr: 3.0e-4 # for the actor, the critics and the temperature
  eps: 1.0e-4
  batch_size: 256 # frames
  utd_ratio: 1 # updates per frame

loss:
  gamma: 0.99
  tau: 0.005 # step of the target critics, per update
  initial_alpha: 1.0
  target_entropy_share: 0.98 # of a uniform policy's entropy; many tasks do better with less
