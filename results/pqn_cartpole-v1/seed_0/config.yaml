seed: 0
device: auto
act_on_cpu: auto
threads: 1
compile: auto
precision: fp32
resume: null
init_from: null
env:
  name: CartPole-v1
  library: gymnasium
  kwargs: {}
  wrappers: []
  num_envs: 4
  batched: false
  workers: 0
  action_mask: null
  info_keys: []
  max_episode_steps: null
  frame_stack: 1
  image_max: null
  restore: auto
eval:
  interval: 50000
  episodes: 10
  max_episode_steps: null
  epsilon: 0.0
  stop_at: null
  video: false
checkpoint:
  interval: 100000
  keep: 2
logger:
  interval: 1000
  backend: csv
  mode: online
  project: refrl
  group: null
  label: null
collector:
  total_frames: 500000
  frames_per_batch: 512
network:
  hidden_sizes:
  - 120
  - 84
  normalize_observations: false
reward:
  scale: 1.0
exploration:
  epsilon_start: 1.0
  epsilon_end: 0.05
  anneal_share: 0.5
optim:
  lr: 0.00025
  anneal_lr: true
  epochs: 4
  batch_size: 128
  max_grad_norm: 10.0
loss:
  gamma: 0.99
  lmbda: 0.65
