# A2C on MuJoCo: the defaults of OpenAI's a2c code, with the networks and normalisation of its PPO.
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
  num_envs: 16

collector:
  total_frames: 1_000_000
  frames_per_batch: 80 # one rollout and one gradient step: 5 steps of each environment

network:
  hidden_sizes: [64, 64] # images get the convolutional network instead
  normalize_observations: true # by running statistics; never images
  initial_log_std: 0.0 # for continuous actions

reward:
  # true: divide by the running deviation of the discounted return.
  # targets: divide only the critic's targets, by their own. Advantages keep the task's units.
  normalize: true

optim: # RMSprop
  lr: 7.0e-4
  anneal_lr: true # linearly to 0
  decay: 0.99
  eps: 1.0e-5 # inside the root
  initial_square: 1.0 # TensorFlow's, which keeps the first thousand steps small
  max_grad_norm: 0.5

loss:
  gamma: 0.99
  advantage: td1 # the n-step return to the end of the rollout; or gae, td0, td_lambda
  lmbda: 0.95 # for gae and td_lambda
  critic_coeff: 0.5 # of the squared error
  entropy_coeff: 1.0e-4 # the paper's for continuous actions; Atari's 0.01 inflates a Gaussian

checkpoint:
  interval: 100_000
