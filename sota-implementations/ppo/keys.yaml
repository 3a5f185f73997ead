# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  loss.advantage: gae or td0 or td1 or td_lambda
  loss.clip_epsilon: a number above 0
  loss.critic_coeff: a number from 0
  loss.entropy_coeff: a number from 0
  loss.lmbda: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  network.memory_size: a whole number from 1 to 65536
  optim.epochs: a whole number from 1 to 100000
  optim.eps: a number above 0
  optim.lr: a number from 0
  optim.max_grad_norm: a number above 0, or null
  optim.sequence_length: a whole number from 1 to 1024

updates_per_frame: [optim.epochs / optim.batch_size] # for compile=auto
