# Stands in for keys.yaml in a folder that has none, such as a copy from refrl 0.1.0. Keep it as it is.
limits:
  exploration.anneal_frames: a whole number from 0
  exploration.epsilon: a number from 0 to 1
  exploration.epsilon_end: a number from 0 to 1
  exploration.epsilon_start: a number from 0 to 1
  exploration.sigma: a number from 0
  exploration.theta: a number from 0 to 1
  loss.advantage: gae or td0 or td1 or td_lambda
  loss.clip_epsilon: a number above 0
  loss.cloning_steps: a whole number from 0
  loss.critic_coeff: a number from 0
  loss.entropy_coeff: a number from 0
  loss.expectile: a number from 0 to 1
  loss.initial_alpha: a number above 0
  loss.inverse_temperature: a number from 0
  loss.lagrange_threshold: a number, or null
  loss.lmbda: a number from 0 to 1
  loss.max_weight: a number above 0
  loss.num_actions: a whole number from 1 to 10000
  loss.penalty_weight: a number from 0
  loss.subset_size: a whole number from 1
  loss.target_entropy: a number, or auto
  loss.target_entropy_share: a number from 0 to 1
  loss.target_interval: a whole number from 1
  loss.target_noise: a number from 0
  loss.target_noise_clip: a number from 0
  loss.tau: a number from 0 to 1
  network.hidden_sizes: a list of layer sizes such as [256,256]
  network.num_critics: a whole number from 1 to 1000
  optim.actor_delay: a whole number from 1
  optim.actor_lr: a number from 0
  optim.critic_lr: a number from 0
  optim.critic_weight_decay: a number from 0
  optim.decay: a number from 0 to 1
  optim.epochs: a whole number from 1 to 100000
  optim.eps: a number above 0
  optim.lr: a number from 0
  optim.max_grad_norm: a number above 0, or null
  reward.scale: a number above 0, or auto

updates_per_frame: [optim.utd_ratio, optim.epochs / optim.batch_size]
