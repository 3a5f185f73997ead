# @package _global_
# RL Baselines3 Zoo's settings for CartPole without velocities.
device: cpu # a GPU gains nothing on networks of this size
collector:
  total_frames: 100_000
  frames_per_batch: 256
optim:
  epochs: 20
  sequence_length: 32
loss:
  gamma: 0.98
  lmbda: 0.8
  anneal_clip: true
eval:
  interval: 20_000
