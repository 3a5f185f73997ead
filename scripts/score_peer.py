"""Trains a peer with the settings of one of refrl's runs, and prints each seed's score.

Stable-Baselines3 stands beside a2c, dqn, ppo and sac, d3rlpy beside iql and td3_bc, and Tianshou
beside a2c with reward.normalize=targets, its default. The task must be a plain Gymnasium id.
Settings that the peer did not get are named. Needs Linux.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from peers.install import PEERS, install, python_of
from peers.process import run_pinned

from refrl.base.catalog import CONFIGS
from refrl.base.errors import InputError
from refrl.base.run_folder import read_config, read_summary
from refrl.base.settings import flat, values_in
from refrl.launch.messages import exit_status

SIDES = dict.fromkeys(("a2c", "dqn", "ppo", "sac"), "sb3")
SIDES |= dict.fromkeys(("iql", "td3_bc"), "d3rlpy")
LEARNING = "collector", "exploration", "loss", "network", "optim", "replay_buffer", "reward"
SAME_TASK = "env.name", "env.num_envs", "env.workers", "env.restore"


def own_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of the task and the learning, but for shared options that are left switched off."""
    shared = values_in(CONFIGS / "offline.yaml")
    return {
        key: value
        for key, value in settings.items()
        if key.partition(".")[0] in ("env", *LEARNING) and key not in SAME_TASK
        if key not in shared or value != shared[key]
    }


def listed(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value)}" for key, value in settings.items())


def score(run: Path, seeds: list[int]) -> None:
    summary = read_summary(run)
    if (side := SIDES.get(summary["algorithm"])) is None:
        raise InputError(f"{summary['algorithm']} has no peer here. These do: {', '.join(SIDES)}.")
    settings = flat(read_config(run)) | {"env.name": summary["env"]}
    if settings.get("reward.normalize") == "targets":
        side = "tianshou"
    title, own = PEERS[side].title, own_settings(settings)
    refused = {key: value for key, value in own.items() if key.startswith("env.")}
    if not summary["env"] or ":" in summary["env"]:
        refused["env.name"] = summary["env"]
    if not settings["eval.episodes"]:
        refused["eval.episodes"] = 0
    if refused:
        raise InputError(f"{title} cannot be scored here with {listed(refused)}.")
    install(side)
    scores: list[float] = []
    for seed in seeds:
        command = [str(python_of(side)), "-m", f"peers.score_{side}", summary["algorithm"]]
        command.append(json.dumps(settings | {"seed": seed}))
        output = run_pinned(command, max(os.sched_getaffinity(0))).output
        result, read = json.loads(output.splitlines()[-1])
        if not scores and (left := {key: own[key] for key in own if key not in read}):
            print(f"{title} goes its own way, and did not get: {listed(left)}")
        scores.append(result)
        print(f"{title}, seed {seed}: {result:.1f}", flush=True)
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
