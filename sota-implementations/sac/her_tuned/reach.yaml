# @package _global_
# A short budget, for a good score within a minute.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 15_000
network:
  hidden_sizes: [128, 128]
eval:
  interval: 5000
