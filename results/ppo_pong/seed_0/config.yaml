seed: 0
device: auto
act_on_cpu: auto
threads: 1
compile: auto
precision: fp32
resume: null
init_from: null
env:
  name: ALE/Pong-v5
  library: ale
  kwargs: {}
  wrappers: []
  num_envs: 8
  batched: false
  workers: 0
  action_mask: null
  info_keys: []
  max_episode_steps: null
  frame_stack: 4
  image_max: null
  restore: auto
  clip_rewards: true
  terminal_on_life_loss: true
eval:
  interval: 250000
  episodes: 10
  max_episode_steps: null
  epsilon: 0.01
  stop_at: null
  video: false
checkpoint:
  interval: 100000
  keep: 2
logger:
  interval: 10000
  backend: csv
  mode: online
  project: refrl
  group: null
  label: null
collector:
  total_frames: 2500000
  frames_per_batch: 1024
network:
  hidden_sizes:
  - 64
  - 64
  normalize_observations: true
reward:
  normalize: false
optim:
  lr: 0.00025
  anneal_lr: false
  eps: 1.0e-05
  epochs: 3
  batch_size: 256
  max_grad_norm: 0.5
loss:
  gamma: 0.99
  advantage: gae
  lmbda: 0.95
  normalize_advantage: true
  clip_epsilon: 0.1
  anneal_clip: false
  clip_value: true
  critic_coeff: 2.0
  entropy_coeff: 0.01
