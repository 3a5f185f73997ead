"""Time SAC on RLtools and print the frames per second.

What it cannot match:
- Its loop is C++, and calls Python only to step Gymnasium's environment.
- It has no n-step returns or priorities, checks nothing and logs nothing.
"""

import argparse
import time

import gymnasium
import numpy as np
from rltools import SAC

from .rows import ROWS


def make_env() -> gymnasium.Env:
    bounds = np.float32(-1), np.float32(1)
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), *bounds)
    env.reset(seed=0)
    return env


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=["sac_small"])
    parser.add_argument("window", type=int)
    args = parser.parse_args()

    row = ROWS[args.row]
    sizes = dict.fromkeys(["ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE"], row.batch_size)
    sizes |= dict.fromkeys(["ACTOR_HIDDEN_DIM", "CRITIC_HIDDEN_DIM"], row.hidden_sizes[0])
    limit, ends = row.warm_up + args.window + 1, []
    learner = SAC(make_env, enable_evaluation=False, STEP_LIMIT=limit, **sizes).State(0)
    for frames in (row.warm_up, args.window):
        for _ in range(frames):
            learner.step()
        ends.append(time.perf_counter())
    print(args.window / (ends[1] - ends[0]))


if __name__ == "__main__":
    main()
