# What the shared keys may be. An algorithm's folder has a file like this for its own keys.
# A limit is one of the kinds below, or several joined by ", or ". The numbers and the words to
# choose from are yours. A key without a limit need only have the type of its default.
limits:
  act_on_cpu: true or false, or auto
  compile: true or false, or auto
  dataset: text, or null
  device: auto, cpu, cuda, cuda:N or mps
  init_from: text, or null
  precision: fp32 or bf16
  resume: text, or null
  seed: a whole number from 0
  threads: a whole number from 1 to 1024
  checkpoint.interval: a whole number from 0
  checkpoint.keep: a whole number from 1
  checkpoint.replay: true or false, or auto
  collector.frames_per_batch: a whole number from 1 to 100000000
  collector.init_random_frames: a whole number from 0
  collector.total_frames: a whole number from 0
  data.action_high: a number, or a list such as [a,b], or null
  data.action_low: a number, or a list such as [a,b], or null
  data.columns.observations: text, or a whole number, or a list such as [a,b], or null
  data.columns.actions: text, or a whole number, or a list such as [a,b], or null
  data.columns.rewards: text, or a whole number, or a list such as [a,b], or null
  data.columns.terminals: text, or a whole number, or a list such as [a,b], or null
  data.columns.timeouts: text, or a whole number, or a list such as [a,b], or null
  data.columns.next_observations: text, or a whole number, or a list such as [a,b], or null
  data.columns.episode: text, or a whole number, or a list such as [a,b], or null
  data.columns.episode_starts: text, or a whole number, or a list such as [a,b], or null
  data.columns.action_masks: text, or a whole number, or a list such as [a,b], or null
  data.columns.next_action_masks: text, or a whole number, or a list such as [a,b], or null
  env.action_mask: text, or null
  env.batched: true or false, or once
  env.clip_rewards: true or false
  env.frame_stack: a whole number from 1 to 1024
  env.image_max: a whole number from 1 to 255, or null
  env.info_keys: a list such as [a,b]
  env.library: gymnasium or ale or dm_control or torchrl
  env.max_episode_steps: a whole number from 1, or null
  env.name: text, or null
  env.num_envs: a whole number from 1 to 65536
  env.restore: true or false, or auto
  env.terminal_on_life_loss: true or false
  env.workers: a whole number from 0 to 1024
  env.wrappers: a list such as [a,b], or null
  eval.episodes: a whole number from 0 to 1000000
  eval.epsilon: a number from 0 to 1
  eval.interval: a whole number from 0
  eval.max_episode_steps: a whole number from 1, or null
  eval.stop_at: a number, or null
  eval.video: true or false
  logger.backend: csv or wandb or tensorboard
  logger.group: text, or null
  logger.interval: a whole number from 0
  logger.label: text, or null
  logger.mode: online or offline or disabled
  logger.project: 'a name without / \ # ? % :'
  loss.gamma: a number from 0 to 1
  optim.batch_size: a whole number from 1 to 10000000
  optim.gradient_steps: a whole number from 0
  optim.utd_ratio: a number above 0 to 100000
  replay_buffer.alpha: a number from 0
  replay_buffer.beta: a number from 0 to 1
  replay_buffer.device: auto, cpu, cuda, cuda:N or mps
  replay_buffer.n_step: a whole number from 1 to 10000
  replay_buffer.prioritized: true or false
  replay_buffer.scratch_dir: text, or null
  replay_buffer.size: a whole number from 1
  reward.densify: true or false
  reward.densify_discount: a number from 0 to 1

# For compile=auto. The first whose keys exist counts, and a folder's own come before these.
updates_per_frame: [optim.utd_ratio, 1 / collector.frames_per_batch]
