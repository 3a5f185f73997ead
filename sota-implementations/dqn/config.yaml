# DQN on vectors, with CleanRL's classic-control settings. The paper's are in tuned/atari.yaml.
defaults:
  - replay
  - _self_
  - env: default
  - optional tuned: ${env}

hydra:
  searchpath: [pkg://refrl.configs]

env:
  name: CartPole-v1

collector:
  total_frames: 500_000
  frames_per_batch: 10 # between two rounds of updates
  init_random_frames: 10_000

replay_buffer:
  size: 10_000

network:
  hidden_sizes: [120, 84] # images get the convolutional network instead
  normalize_observations: false # by running statistics; never images
  dueling: false

exploration:
  epsilon_start: 1.0
  epsilon_end: 0.05
  anneal_frames: 250_000 # after the random frames

optim:
  rmsprop: false # the paper's centred RMSprop instead of Adam
  lr: 2.5e-4
  eps: 1.0e-8 # RMSprop has it inside the root
  decay: 0.95 # for RMSprop
  batch_size: 128 # frames
  utd_ratio: 0.1 # updates per frame
  max_grad_norm: null

loss:
  gamma: 0.99
  huber: false # instead of the squared error
  double: false
  target_interval: 500 # frames between copies to the target network

checkpoint:
  interval: 100_000
