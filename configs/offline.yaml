# @package _global_
# What every script that learns from a dataset shares.
defaults:
  - replay
  - _self_

dataset: null # a Minari id or folder, an .hdf5, .npz, .csv or .parquet file; null trains online from scratch

env:
  name: auto # the dataset's own task; null: no simulator

data:
  columns: # a file's name for each field, or a list of columns; null: the field's own name
    observations: null
    actions: null
    rewards: null
    terminals: null
    timeouts: null
    next_observations: null
    episode: null # an id, in place of the flags
    episode_starts: null # in place of the flags
    action_masks: null # read with env.action_mask
    next_action_masks: null
  # The rest apply without a simulator.
  held_out: 0.1 # share of the episodes
  action_low: null # a number or a list; null: the data's own range
  action_high: null

collector:
  total_frames: 0 # online frames after the offline updates
  frames_per_batch: 1
  init_random_frames: 0

optim:
  gradient_steps: 1_000_000 # offline updates
  utd_ratio: 1 # updates per online frame

checkpoint:
  interval: 20_000
