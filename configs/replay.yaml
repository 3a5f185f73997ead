# @package _global_
# What every off-policy script shares.
defaults:
  - run
  - _self_

replay_buffer:
  size: 1_000_000 # frames
  n_step: 1 # steps of reward before the bootstrap
  prioritized: false
  alpha: 0.6 # priority exponent (Schaul et al., 2016)
  beta: 0.4 # importance exponent at the start; it rises to 1 at the end of the budget
  device: auto # cpu, or the training device; auto: that one, unless the buffer does not fit a GPU
  scratch_dir: null # a folder: keep the buffer on disk

reward:
  densify: false # replace each reward by its reward-to-go: reward shaping, see docs/replay.md
  densify_discount: 1.0

checkpoint:
  replay: auto # save the buffer; auto: unless it holds images
