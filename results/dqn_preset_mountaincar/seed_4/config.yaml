seed: 4
device: cpu
act_on_cpu: auto
threads: 1
compile: auto
precision: fp32
resume: null
init_from: null
env:
  name: MountainCar-v0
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
  interval: 10000
  episodes: 10
  max_episode_steps: null
  epsilon: 0.0
  stop_at: null
  video: false
checkpoint:
  interval: 100000
  keep: 2
  replay: auto
logger:
  interval: 1000
  backend: csv
  mode: online
  project: refrl
  group: null
  label: null
replay_buffer:
  size: 10000
  n_step: 1
  prioritized: false
  alpha: 0.6
  beta: 0.4
  device: auto
  scratch_dir: null
reward:
  densify: false
  densify_discount: 1.0
collector:
  total_frames: 120000
  frames_per_batch: 16
  init_random_frames: 1000
network:
  hidden_sizes:
  - 256
  - 256
  normalize_observations: false
  dueling: false
exploration:
  epsilon_start: 1.0
  epsilon_end: 0.07
  anneal_frames: 24000
optim:
  rmsprop: false
  lr: 0.004
  eps: 1.0e-08
  decay: 0.95
  batch_size: 128
  utd_ratio: 0.5
  max_grad_norm: 10
loss:
  gamma: 0.98
  huber: true
  double: false
  target_interval: 600
