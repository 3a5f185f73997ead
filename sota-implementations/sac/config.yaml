# SAC on MuJoCo: Table 1 of the paper, and the authors' softlearning code.
defaults:
  - replay
  - _self_
  - env: default
  - optional tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: HalfCheetah-v4

collector:
  total_frames: 1_000_000
  frames_per_batch: 1 # between two rounds of updates
  init_random_frames: 10_000

network:
  hidden_sizes: [256, 256]
  normalize_observations: false # by running statistics

optim:
  lr: 3.0e-4 # for the actor, the critics and the temperature
  batch_size: 256 # frames
  utd_ratio: 1 # updates per frame

loss:
  gamma: 0.99
  tau: 0.005 # step of the target critics, per update
  initial_alpha: 1.0
  target_entropy: auto # nats; auto: minus the number of action dimensions
