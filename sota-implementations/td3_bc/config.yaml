# TD3+BC on locomotion: the paper and the authors' code.
defaults:
  - offline
  - _self_
  - env: default
  - optional tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

dataset: mujoco/halfcheetah/medium-v0

network:
  hidden_sizes: [256, 256]
  normalize_observations: true # by the dataset's mean, and its deviation plus 0.001

exploration:
  sigma: 0.1 # online only; in half action ranges, like the other noises

optim:
  gradient_steps: 1_000_000 # offline updates of the critics
  lr: 3.0e-4 # for the actor and the critics
  batch_size: 256 # frames
  actor_delay: 2 # critic updates per update of the actor and the targets

loss:
  gamma: 0.99
  tau: 0.005 # step of the targets, per actor update
  target_noise: 0.2
  target_noise_clip: 0.5
  q_weight: 2.5 # the paper's alpha; more trusts the critic, less the data's actions
