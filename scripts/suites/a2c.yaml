# Sections 6.2 and 6.4 of the PPO paper, which gives no settings for A2C on MuJoCo.
- script: a2c
  tasks: [halfcheetah, hopper, walker2d]
  steps: 1_000_000
  seeds: 3
  steps_per_second: 4000
- script: a2c
  tasks: [InvertedDoublePendulum, InvertedPendulum, Reacher, Swimmer]
  overrides: env.name={task}-v4
  steps: 1_000_000
  seeds: 3
  steps_per_second: 4000
- script: a2c
  tasks: atari49.txt
  overrides: env=atari env.name=ALE/{task}-v5
  steps: 10_000_000
  seeds: 3
  steps_per_second: 450
