# @package _global_
# DroQ (Hiraoka et al., 2022): dropout and layer normalisation in place of a large ensemble.
network:
  num_critics: 2
  dropout: 0.01
  layer_norm: true
