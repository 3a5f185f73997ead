# @package _global_
# OpenAI's a2c code. On MuJoCo it hardly learns until RMSprop's square has fallen, near 100k frames.
network:
  initial_log_std: 0.0
optim:
  eps: 1.0e-5
  initial_square: 1.0
loss:
  advantage: td1
