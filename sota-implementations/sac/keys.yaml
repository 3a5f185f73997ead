# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  hindsight.copies: a whole number from 1 to 100
  loss.initial_alpha: a number above 0
  loss.target_entropy: a number, or auto
  loss.target_entropy_share: a number from 0 to 1
  loss.tau: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.eps: a number above 0
  optim.lr: a number from 0
