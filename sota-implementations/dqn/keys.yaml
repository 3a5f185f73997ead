# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  exploration.anneal_frames: a whole number from 0
  exploration.epsilon_end: a number from 0 to 1
  exploration.epsilon_start: a number from 0 to 1
  loss.target_interval: a whole number from 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.decay: a number from 0 to 1
  optim.eps: a number above 0
  optim.lr: a number from 0
  optim.max_grad_norm: a number above 0, or null
