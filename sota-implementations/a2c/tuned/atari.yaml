# @package _global_
# OpenAI's settings, with the budget of the PPO paper's comparison.
defaults:
  - /preset/openai
  - _self_
collector:
  total_frames: 10_000_000
reward:
  normalize: false
loss:
  entropy_coeff: 0.01
eval:
  interval: 250_000
  epsilon: 0.01 # or a policy that never presses FIRE would wait out the step limit
logger:
  interval: 10_000
