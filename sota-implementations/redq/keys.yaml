# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  loss.initial_alpha: a number above 0
  loss.subset_size: a whole number from 1
  loss.target_entropy: a number, or auto
  loss.tau: a number from 0 to 1
  network.dropout: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  network.num_critics: a whole number from 1 to 1000
  optim.lr: a number from 0
