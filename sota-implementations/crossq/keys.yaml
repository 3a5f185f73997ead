# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  loss.initial_alpha: a number above 0
  loss.target_entropy: a number, or auto
  network.actor_sizes: a list of layer sizes such as [256,256]
  network.hidden_sizes: a list of layer sizes such as [256,256]
  network.renorm_after: a whole number from 0
  optim.actor_delay: a whole number from 1
  optim.batch_size: a whole number from 2 to 10000000 # one row has no batch statistics
  optim.beta1: a number from 0 to 0.999
  optim.lr: a number from 0
