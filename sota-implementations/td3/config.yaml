# TD3 on MuJoCo: the authors' current code. preset=published has the settings of the paper's curves.
defaults:
  - replay
  - _self_
  - env: default
  - optional tuned: ${env}
  - optional preset: none
  - optional preset/tuned: ${preset}_${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: HalfCheetah-v4

collector:
  total_frames: 1_000_000
  frames_per_batch: 1 # between two rounds of updates
  init_random_frames: 25_000

network:
  hidden_sizes: [256, 256]
  normalize_observations: false # by running statistics

exploration:
  sigma: 0.1 # in half action ranges, like the other noises

optim:
  lr: 3.0e-4 # for the actor and the critics
  batch_size: 256 # frames
  utd_ratio: 1 # critic updates per frame
  actor_delay: 2 # critic updates per update of the actor and the targets

loss:
  gamma: 0.99
  tau: 0.005 # step of the targets, per actor update
  target_noise: 0.2
  target_noise_clip: 0.5
