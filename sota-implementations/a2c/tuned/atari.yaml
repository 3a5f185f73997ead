# @package _global_
# OpenAI's a2c code, with the budget of the PPO paper's comparison.
collector:
  total_frames: 10_000_000
reward:
  normalize: false
optim:
  eps: 1.0e-5
  initial_square: 1.0
loss:
  advantage: td1
  entropy_coeff: 0.01
eval:
  interval: 250_000
  epsilon: 0.01 # or a policy that never presses FIRE would wait out the step limit
logger:
  interval: 10_000
