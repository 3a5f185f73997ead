# @package _global_
# A short budget, and smaller networks.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 8000
network:
  hidden_sizes: [128, 128]
eval:
  interval: 2000
