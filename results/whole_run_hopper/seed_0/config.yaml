seed: 0
device: auto
act_on_cpu: auto
threads: 1
compile: auto
precision: fp32
resume: null
init_from: null
env:
  name: Hopper-v4
  library: gymnasium
  kwargs: {}
  wrappers: []
  num_envs: 1
  batched: false
  workers: 0
  action_mask: null
  info_keys: []
  max_episode_steps: null
  frame_stack: 1
  image_max: null
  restore: auto
eval:
  interval: 0
  episodes: 10
  max_episode_steps: null
  epsilon: 0.0
  stop_at: null
  video: false
checkpoint:
  interval: 25000
  keep: 20
logger:
  interval: 1000
  backend: csv
  mode: online
  project: refrl
  group: null
  label: null
collector:
  total_frames: 500000
  frames_per_batch: 2048
network:
  hidden_sizes:
  - 64
  - 64
  normalize_observations: true
reward:
  normalize: true
optim:
  lr: 0.0003
  anneal_lr: true
  eps: 1.0e-05
  epochs: 10
  batch_size: 64
  max_grad_norm: 0.5
loss:
  gamma: 0.99
  advantage: gae
  lmbda: 0.95
  normalize_advantage: true
  clip_epsilon: 0.2
  anneal_clip: false
  clip_value: true
  critic_coeff: 0.5
  entropy_coeff: 0.0
