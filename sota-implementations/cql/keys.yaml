# What this folder's keys may be. refrl's configs/keys.yaml has the shared ones.
limits:
  exploration.epsilon: a number from 0 to 1
  loss.cloning_steps: a whole number from 0
  loss.lagrange_threshold: a number, or null
  loss.num_actions: a whole number from 1 to 10000
  loss.penalty_weight: a number from 0
  loss.target_entropy: a number, or auto
  loss.tau: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  optim.actor_lr: a number from 0
  optim.critic_lr: a number from 0
  optim.lr: a number from 0
