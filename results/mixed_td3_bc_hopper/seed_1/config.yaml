seed: 1
device: auto
act_on_cpu: auto
threads: 1
compile: auto
precision: fp32
resume: null
init_from: null
env:
  name: auto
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
  interval: 20000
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
dataset: refrl/hopper-mixed-v0
data:
  columns:
    observations: null
    actions: null
    rewards: null
    terminals: null
    timeouts: null
    next_observations: null
    episode: null
    episode_starts: null
    action_masks: null
    next_action_masks: null
  held_out: 0.1
  action_low: null
  action_high: null
collector:
  total_frames: 0
  frames_per_batch: 1
  init_random_frames: 0
optim:
  gradient_steps: 50000
  utd_ratio: 1
  lr: 0.0003
  batch_size: 256
  actor_delay: 2
network:
  hidden_sizes:
  - 256
  - 256
  normalize_observations: true
exploration:
  sigma: 0.1
loss:
  gamma: 0.99
  tau: 0.005
  target_noise: 0.2
  target_noise_clip: 0.5
  q_weight: 2.5
