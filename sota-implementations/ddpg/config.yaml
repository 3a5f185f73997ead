# DDPG on MuJoCo, as re-tuned in the TD3 paper. preset=original has the DDPG paper's settings.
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
  total_frames: 1_000_000
  frames_per_batch: 1 # between two rounds of updates
  init_random_frames: 10_000

network:
  hidden_sizes: [400, 300]
  normalize_observations: false # by running statistics
  late_action: false # the action enters the critic's second layer
  small_outputs: false # the last layers start within 0.003 of zero

exploration:
  sigma: 0.1 # in half action ranges
  theta: 1.0 # pull of the noise to zero, per frame: 1 is Gaussian noise, less is Ornstein-Uhlenbeck

optim:
  actor_lr: 1.0e-3
  critic_lr: 1.0e-3
  critic_weight_decay: 0.0
  batch_size: 100 # frames
  utd_ratio: 1 # updates per frame

loss:
  gamma: 0.99
  tau: 0.005 # step of the targets, per update
