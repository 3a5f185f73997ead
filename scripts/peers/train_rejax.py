"""Time PPO on Rejax and print the frames per second.

What it cannot match:
- Its simulator is gymnax's CartPole, compiled into the same program as the learner.
- It takes a time-out for a termination, so it computes no value for an episode's last state.
- It clips the actor's and the critic's gradients apart, and logs nothing.
"""

import argparse
import time

import jax
import rejax

from .rows import ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=["batched"])
    parser.add_argument("window", type=int)
    args = parser.parse_args()

    row = ROWS[args.row]
    settings = dict(override.split("=") for override in row.overrides)
    copies = int(settings["env.num_envs"])
    learner = rejax.PPO.create(
        env=settings["env.name"],
        agent_kwargs={"hidden_layer_sizes": row.hidden_sizes, "activation": "tanh"},
        num_envs=copies,
        num_steps=row.period // copies,
        num_epochs=int(settings["optim.epochs"]),
        num_minibatches=row.period // (row.batch_size or row.period),
        normalize_observations=True,
        normalize_rewards=True,
    )
    iterate = jax.jit(learner.train_iteration)
    state, ends = learner.init_state(jax.random.PRNGKey(0)), []
    for frames in (row.warm_up, args.window):
        for _ in range(frames // row.period):
            state = iterate(state)
        jax.block_until_ready(state)
        ends.append(time.perf_counter())
    print(args.window / (ends[1] - ends[0]))


if __name__ == "__main__":
    main()
