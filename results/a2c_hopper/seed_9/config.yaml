seed: 9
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
  num_envs: 8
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
  total_frames: 1000000
  frames_per_batch: 256
network:
  hidden_sizes:
  - 64
  - 64
  normalize_observations: true
  initial_log_std: -0.5
reward:
  normalize: targets
optim:
  lr: 0.001
  anneal_lr: true
  decay: 0.99
  eps: 1.0e-05
  tensorflow: false
  max_grad_norm: 0.5
loss:
  gamma: 0.99
  advantage: gae
  lmbda: 0.95
  critic_coeff: 0.5
  entropy_coeff: 0.01
