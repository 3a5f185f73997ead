# What one desktop can check against published figures, cheap rows first.
- script: dqn
  tasks: [CartPole-v1, Acrobot-v1, MountainCar-v0]
  overrides: env.name={task}
  steps: 500_000
  seeds: 5
  steps_per_second: 4000
- script: dqn
  name: dqn_preset
  tasks: [acrobot]
  steps: 100_000
  seeds: 5
  steps_per_second: 700
- script: dqn
  name: dqn_preset
  tasks: [mountaincar]
  steps: 120_000
  seeds: 5
  steps_per_second: 700
- script: pqn
  tasks: [CartPole-v1]
  overrides: env.name={task} eval.interval=50000
  steps: 500_000
  seeds: 5
  steps_per_second: 6000
- script: ppo
  tasks: [halfcheetah, hopper, walker2d]
  # At the default interval, evaluation would take as many frames as training.
  overrides: env={task} eval.interval=50000
  steps: 1_000_000
  seeds: 5
  steps_per_second: 3000
- script: ppo
  tasks: [InvertedPendulum-v4, InvertedDoublePendulum-v4, Reacher-v4, Swimmer-v4]
  overrides: env.name={task} eval.interval=50000
  steps: 1_000_000
  seeds: 3
  steps_per_second: 4000
- script: a2c
  tasks: [halfcheetah]
  overrides: env={task} eval.interval=50000
  steps: 1_000_000
  seeds: 5
  steps_per_second: 3000
- script: a2c
  tasks: [hopper, walker2d]
  overrides: env={task} eval.interval=50000
  steps: 1_000_000
  seeds: 15
  steps_per_second: 3000
- script: td3
  tasks: [halfcheetah]
  overrides: env={task} preset=published
  steps: 100_000
  seeds: 3
  steps_per_second: 150
- script: sac
  tasks: [halfcheetah]
  steps: 100_000
  seeds: 10
  steps_per_second: 110
- script: ddpg
  tasks: [halfcheetah]
  steps: 100_000
  seeds: 3
  steps_per_second: 150
- script: ppo
  name: half_trained
  tasks: [hopper]
  steps: 300_000
  seeds: 1
  steps_per_second: 3000
  collect:
    frames: 200_000
    noise: 0.1
    dataset-id: refrl/hopper-half-v0
- script: iql
  tasks: [hopper]
  overrides: dataset=refrl/hopper-half-v0
  steps: 100_000
  seeds: 3
  steps_per_second: 115
- script: iql
  name: bc
  tasks: [hopper]
  overrides: dataset=refrl/hopper-half-v0 preset=bc
  steps: 100_000
  seeds: 3
  steps_per_second: 115
- script: cql
  tasks: [hopper]
  overrides: dataset=refrl/hopper-half-v0 loss.cloning_steps=5000
  steps: 50_000
  seeds: 1
  steps_per_second: 6
- script: ppo
  name: whole_run
  tasks: [hopper]
  overrides: env={task} eval.interval=0 checkpoint.interval=25000 checkpoint.keep=20
  steps: 500_000
  seeds: 1
  steps_per_second: 3000
  collect:
    frames: 200_000
    checkpoints: 20
    noise: 0.2
    dataset-id: refrl/hopper-mixed-v0
- script: iql
  name: mixed_iql
  tasks: [hopper]
  overrides: dataset=refrl/hopper-mixed-v0
  steps: 50_000
  seeds: 3
  steps_per_second: 115
- script: td3_bc
  name: mixed_td3_bc
  tasks: [hopper]
  overrides: dataset=refrl/hopper-mixed-v0
  steps: 50_000
  seeds: 3
  steps_per_second: 180
- script: iql
  name: mixed_bc
  tasks: [hopper]
  overrides: dataset=refrl/hopper-mixed-v0 preset=bc
  steps: 50_000
  seeds: 3
  steps_per_second: 600
- script: ppo
  tasks: [pong]
  # The published score is from the first quarter of a 10M run, where little has been annealed.
  overrides: env={task} optim.anneal_lr=false loss.anneal_clip=false
  steps: 2_500_000
  seeds: 1
  steps_per_second: 250
- script: sac
  name: sac_20k
  tasks: [hopper]
  overrides: env={task} collector.init_random_frames=5000
  steps: 20_000
  seeds: 2
  steps_per_second: 110
- script: redq
  name: droq
  tasks: [halfcheetah]
  overrides: env={task} preset=droq eval.interval=2500
  steps: 16_666
  seeds: 3
  steps_per_second: 8
- script: crossq
  tasks: [halfcheetah]
  overrides: env={task} eval.interval=2500
  steps: 20_000
  seeds: 2
  steps_per_second: 4
- script: redq
  tasks: [hopper]
  steps: 20_000
  seeds: 2
  steps_per_second: 3
- script: td3
  tasks: [hopper]
  overrides: env={task} preset=published
  steps: 1_000_000
  seeds: 2
  steps_per_second: 150
- script: sac
  tasks: [hopper]
  steps: 1_000_000
  seeds: 2
  steps_per_second: 110
- script: td3
  name: td3_1m
  tasks: [halfcheetah]
  overrides: env={task} preset=published eval.interval=25000
  steps: 1_000_000
  seeds: 1
  steps_per_second: 150
- script: sac
  name: sac_1m
  tasks: [halfcheetah]
  overrides: env={task} eval.interval=25000
  steps: 1_000_000
  seeds: 1
  steps_per_second: 110
