# SAC with hindsight: the paper's discount, rate and normalisation, for episodes of some 50 steps.
defaults:
  - replay
  - _self_
  - env: default
  - optional her_tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: refrl.envs.reach:Reach # a small example; name your own

collector:
  total_frames: 100_000
  frames_per_batch: 1 # between two rounds of updates
  init_random_frames: 1000

hindsight:
  copies: 4 # relabelled rows for each real one: the paper's k

network:
  hidden_sizes: [256, 256]
  normalize_observations: true # by running statistics

optim:
  lr: 1.0e-3 # for the actor, the critics and the temperature
  batch_size: 256 # frames
  utd_ratio: 1 # updates per frame

loss:
  gamma: 0.98
  tau: 0.005 # step of the target critics, per update
  initial_alpha: 0.1
  target_entropy: auto # nats; auto: minus the number of action dimensions
