# CrossQ on MuJoCo: the paper and the authors' code.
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
  init_random_frames: 5000

network:
  hidden_sizes: [2048, 2048] # the critics'
  actor_sizes: [256, 256]
  renorm_after: 100_000 # a network's own updates; plain batch normalisation until then
  normalize_observations: false # by running statistics, ahead of the networks' own

optim:
  lr: 1.0e-3 # for the actor, the critics and the temperature
  beta1: 0.5 # Adam's, for the actor and the critics
  batch_size: 256 # frames
  utd_ratio: 1 # critic updates per frame
  actor_delay: 3 # critic updates per update of the actor and the temperature

loss:
  gamma: 0.99
  initial_alpha: 1.0
  target_entropy: auto # nats; auto: minus the number of action dimensions

checkpoint:
  interval: 5000
