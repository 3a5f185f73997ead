# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  loss.expectile: a number from 0 to 1
  loss.inverse_temperature: a number from 0
  loss.max_weight: a number above 0
  loss.tau: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.lr: a number from 0
  reward.scale: a number above 0, or auto
