seed: 0
device: auto
act_on_cpu: auto
threads: 1
compile: auto
precision: fp32
resume: null
init_from: null
env:
  name: HalfCheetah-v4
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
  interval: 25000
  episodes: 10
  max_episode_steps: null
  epsilon: 0.0
  stop_at: null
  video: false
checkpoint:
  interval: 50000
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
  size: 1000000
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
  total_frames: 1000000
  frames_per_batch: 1
  init_random_frames: 10000
network:
  hidden_sizes:
  - 400
  - 300
  normalize_observations: false
exploration:
  sigma: 0.1
optim:
  lr: 0.001
  batch_size: 100
  utd_ratio: 1
  actor_delay: 2
loss:
  gamma: 0.99
  tau: 0.005
  target_noise: 0.2
  target_noise_clip: 0.5
