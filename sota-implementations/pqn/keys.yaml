# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  exploration.anneal_share: a number above 0
  exploration.epsilon_end: a number from 0 to 1
  exploration.epsilon_start: a number from 0 to 1
  loss.lmbda: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.epochs: a whole number from 1 to 100000
  optim.lr: a number from 0
  optim.max_grad_norm: a number above 0, or null
  reward.scale: a number above 0

updates_per_frame: [optim.epochs / optim.batch_size] # for compile=auto
