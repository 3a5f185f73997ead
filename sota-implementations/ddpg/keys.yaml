# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  exploration.sigma: a number from 0
  exploration.theta: a number from 0 to 1
  loss.tau: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.actor_lr: a number from 0
  optim.critic_lr: a number from 0
  optim.critic_weight_decay: a number from 0
