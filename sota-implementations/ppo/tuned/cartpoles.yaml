# @package _global_
# 128 copies x 64 steps, and 4 passes of 8 minibatches.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 163_840
  frames_per_batch: 8192
network:
  normalize_observations: false
optim:
  lr: 3.0e-3
  epochs: 4
  batch_size: 1024
loss:
  clip_value: false
eval:
  interval: 81_920
