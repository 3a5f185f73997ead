# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  exploration.sigma: a number from 0
  loss.q_weight: a number from 0
  loss.target_noise: a number from 0
  loss.target_noise_clip: a number from 0
  loss.tau: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.actor_delay: a whole number from 1
  optim.lr: a number from 0
