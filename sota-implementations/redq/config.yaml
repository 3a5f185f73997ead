# REDQ on MuJoCo: the paper and the authors' code. preset=droq is DroQ.
defaults:
  - replay
  - _self_
  - env: default
  - optional tuned: ${env}
  - optional preset: none

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: HalfCheetah-v4

collector:
  total_frames: 400_000
  frames_per_batch: 1 # between two rounds of updates
  init_random_frames: 5000

network:
  hidden_sizes: [256, 256]
  normalize_observations: false # by running statistics
  num_critics: 10 # N
  dropout: 0.0 # after each hidden layer of the critics
  layer_norm: false # after that, and before the ReLU

optim:
  lr: 3.0e-4 # for the actor, the critics and the temperature
  batch_size: 256 # frames
  utd_ratio: 20 # G: critic updates per frame; the actor gets one

loss:
  gamma: 0.99
  tau: 0.005 # step of the target critics, per critic update
  subset_size: 2 # M: critics in each target's minimum
  initial_alpha: 1.0
  target_entropy: auto # nats; auto: minus half the action dimensions, the authors' -3 on HalfCheetah

checkpoint:
  interval: 5000
