# A2C on MuJoCo: Tianshou's benchmark, with the longer rollouts and the rate that its README suggests.
defaults:
  - run
  - _self_
  - env: default
  - optional tuned: ${env}
  - optional preset: none

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: HalfCheetah-v4
  num_envs: 8

collector:
  total_frames: 1_000_000
  frames_per_batch: 256 # one rollout and one gradient step: 32 steps of each environment

network:
  hidden_sizes: [64, 64] # images get the convolutional network instead
  normalize_observations: true # by running statistics; never images
  initial_log_std: -0.5 # for continuous actions

reward:
  # true: divide by the running deviation of the discounted return.
  # targets: divide only the critic's targets, by their own. Advantages keep the task's units.
  normalize: targets

optim: # RMSprop
  lr: 1.0e-3
  anneal_lr: true # linearly to 0
  decay: 0.99
  eps: 1.0e-5
  # TensorFlow's form has eps inside the root, and a mean square that starts at 1, not 0.
  tensorflow: false
  max_grad_norm: 0.5

loss:
  gamma: 0.99
  advantage: gae # or td0, td_lambda, or td1: the n-step return to the end of the rollout
  lmbda: 0.95 # for gae and td_lambda
  critic_coeff: 0.5 # of the squared error
  entropy_coeff: 0.01 # small beside advantages in the task's units; 1e-4 with normalize: true

checkpoint:
  interval: 100_000
