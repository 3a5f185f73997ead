"""Trains a peer with the settings of one of refrl's runs, and prints each seed's score.

Stable-Baselines3 stands beside a2c, dqn, ppo and sac, and d3rlpy beside iql and td3_bc. Only the
settings that the rows of the cpu suite use are carried over. Needs Linux.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import fmean, stdev

from omegaconf import OmegaConf
from peers.install import PEERS, install, python_of
from peers.process import run_pinned

from refrl.base.errors import InputError
from refrl.base.run_folder import read_config, read_summary
from refrl.launch.messages import exit_status

SIDES = dict.fromkeys(("a2c", "dqn", "ppo", "sac"), "sb3")
SIDES |= dict.fromkeys(("iql", "td3_bc"), "d3rlpy")


def score(run: Path, seeds: list[int]) -> None:
    summary, cfg = read_summary(run), read_config(run)
    if (side := SIDES.get(summary["algorithm"])) is None:
        raise InputError(f"{summary['algorithm']} has no peer here. These do: {', '.join(SIDES)}.")
    if OmegaConf.select(cfg, "reward.normalize") == "targets":
        raise InputError(f"{PEERS[side].title} has nothing like reward.normalize=targets.")
    install(side)
    cfg.env.name, scores = summary["env"], []
    for cfg.seed in seeds:
        settings = json.dumps(OmegaConf.to_container(cfg))
        command = [str(python_of(side)), "-m", f"peers.score_{side}", summary["algorithm"]]
        finished = run_pinned([*command, settings], max(os.sched_getaffinity(0)))
        scores.append(finished.printed_number)
        print(f"{PEERS[side].title}, seed {cfg.seed}: {scores[-1]:.1f}", flush=True)
    if len(scores) > 1:
        print(f"{fmean(scores):.1f} +- {stdev(scores):.1f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder, such as results/ppo_hopper/seed_0")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: 0 1 2")
    args = parser.parse_args()
    return exit_status(lambda: score(args.run, args.seeds))


if __name__ == "__main__":
    sys.exit(main())
