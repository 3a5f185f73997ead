# hydra/sweeper=optuna. The keys are named as in Hydra's plugin, whose release needs Optuna 2.
_target_: hydra_plugins._refrl.Search
n_trials: 20
n_jobs: null # trials at once; null: 1 without a launcher, else its n_jobs, or 4
sampler:
  seed: 0 # of the search, so that repeating the command continues it
params: {} # ranges, as on the command line: {optim.lr: "tag(log, interval(1e-4, 1e-2))"}
