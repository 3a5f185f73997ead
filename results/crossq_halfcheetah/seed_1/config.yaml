seed: 1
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
  interval: 2500
  episodes: 10
  max_episode_steps: null
  epsilon: 0.0
  stop_at: null
  video: false
checkpoint:
  interval: 5000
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
  total_frames: 20000
  frames_per_batch: 1
  init_random_frames: 5000
network:
  hidden_sizes:
  - 2048
  - 2048
  actor_sizes:
  - 256
  - 256
  renorm_after: 100000
  normalize_observations: false
optim:
  lr: 0.001
  beta1: 0.5
  batch_size: 256
  utd_ratio: 1
  actor_delay: 3
loss:
  gamma: 0.99
  initial_alpha: 1.0
  target_entropy: auto
