# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  loss.advantage: gae or td0 or td1 or td_lambda
  loss.critic_coeff: a number from 0
  loss.entropy_coeff: a number from 0
  loss.lmbda: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  network.initial_log_std: a number
  optim.decay: a number from 0 to 1
  optim.eps: a number above 0
  optim.lr: a number from 0
  optim.max_grad_norm: a number above 0, or null
  reward.normalize: true or false, or targets
