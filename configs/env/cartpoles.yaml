# Gymnasium's batched CartPole, which steps all copies in a few array operations.
name: CartPole-v1
batched: true
num_envs: 128
