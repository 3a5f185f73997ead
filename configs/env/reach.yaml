name: refrl.envs.reach:Reach
