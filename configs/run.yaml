# @package _global_
# What every script shares. A frame is one agent step, summed over environments.
# A step is a frame, or an offline update.
defaults:
  - _self_
  - override /hydra/job_logging: none

seed: 0
device: auto # cuda if there is one, else cpu; or cpu, cuda, cuda:N, mps
act_on_cpu: auto # while training on cuda; auto: small networks, in rollouts of 32 steps or more
threads: 1 # torch's threads; small networks gain little from more
compile: auto # true, false, or auto: always on cuda; on a CPU, if a compiler works and the run is long
precision: fp32 # bf16 computes the large matrix products and convolutions in bfloat16
resume: null # a run folder to continue
init_from: null # a run folder whose weights start a new run

env:
  name: ??? # a Gymnasium id, my_module:MyEnv-v0 or my_module:MyEnvClass
  library: gymnasium # or dm_control, torchrl, ale
  kwargs: {} # for the environment's constructor: env.kwargs.g=9
  wrappers: [] # my_module.MyWrapper, or {_target_: my_module.MyWrapper, argument: value}
  num_envs: 1
  batched: false # one simulator steps all the copies; once: and it cannot be built a second time
  workers: 0 # processes that step the environments; 0 steps them in this one
  action_mask: null # the legal actions: a key of info or of the observation, or a method
  info_keys: [] # numbers from a step's info, for batches, replay and the log: [cost]
  max_episode_steps: null # null keeps the task's own limit
  frame_stack: 1
  image_max: null # images are divided by this; null: the bound that the task declares
  restore: auto # on resume, replay the episode's actions; auto: only for the presets' simulators

eval:
  interval: 10_000 # steps; 0: only at the end
  episodes: 10 # 0 builds no second environment
  max_episode_steps: null # null: the task's limit, or 10,000 if it has none
  epsilon: 0.0 # share of random actions
  stop_at: null # finish once an evaluation's mean return reaches this
  video: false # film the first episode of each evaluation

checkpoint:
  interval: 50_000 # steps; 0: only at the start, the end and on a signal
  keep: 2

logger:
  interval: 1000 # steps; 0: only at the end
  backend: csv # or wandb, tensorboard; metrics.csv is always written
  mode: online # wandb: online (offline if there is no key), offline or disabled
  project: refrl
  group: null
  label: null # the name of this run's group in a report

hydra:
  output_subdir: null # refrl records the config itself, once it has accepted the folder
  run:
    dir: outputs/${hydra.job.name}/${launch_id:}
  sweep:
    dir: ${hydra.runtime.cwd}/outputs/${hydra.job.name}/${launch_id:}
  help:
    template: |
      Usage: ${hydra.job.name} [-m] [env=NAME] [KEY=VALUE ...]

      Choices (GROUP=NAME). A folder's scripts have a tuned group each; tuned=NAME picks from this one's:

      $APP_CONFIG_GROUPS
      Keys and their values (config.yaml explains them):

      $CONFIG
