"""Kills runs at random moments, and checks that each still ends exactly like an unkilled one.

The runs save every few steps, so that many kills land inside a save. POSIX only.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

from refrl.base import catalog
from refrl.base.run_folder import read_summary
from refrl.run.checkpoint import Checkpoints

SMALL = "network.hidden_sizes=[32,32] eval.episodes=1 env.max_episode_steps=50 logger.interval=20"
RUNS = {
    "ppo": "env.name=Pendulum-v1 collector.total_frames=6400 collector.frames_per_batch=64 "
    "optim.epochs=2 checkpoint.interval=128 eval.interval=640",
    "sac": "env.name=Pendulum-v1 collector.total_frames=600 collector.init_random_frames=50 "
    "optim.batch_size=32 replay_buffer.prioritized=true checkpoint.interval=10 eval.interval=100",
    "iql": "dataset=demo/pendulum optim.gradient_steps=600 optim.batch_size=32 "
    "checkpoint.interval=10 eval.interval=100",
}


def train(name: str, folder: Path, compiling: bool) -> None:
    os.setsid()  # so that the kill takes the compiler along
    arguments = [*f"{SMALL} {RUNS[name]} compile={compiling}".split(), f"hydra.run.dir={folder}"]
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            catalog.load_script(catalog.find_script(name)).main(arguments)
    except SystemExit:
        print(output.getvalue(), file=sys.stderr)
        raise


def attempt(name: str, folder: Path, compiling: bool, seconds: float | None) -> bool:
    """Start the command in a new process. True if it had to be killed."""
    process = multiprocessing.get_context("fork").Process(
        target=train, args=(name, folder, compiling)
    )
    process.start()
    process.join(seconds)
    killed = process.is_alive()
    if killed and process.pid:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
    if not killed and process.exitcode:
        raise SystemExit(f"{name} could not go on in {folder}")
    return killed


def result_of(folder: Path) -> tuple[object, ...]:
    state = Checkpoints(folder).load()
    assert state is not None
    weights = {key: value.numpy().tobytes() for key, value in state["parts"]["agent"].items()}
    header, *rows = [
        line.split(",") for line in (folder / "metrics.csv").read_text("utf-8").split()
    ]
    table = [
        {k: v for k, v in zip(header, row, strict=True) if v and "time/" not in k} for row in rows
    ]
    return weights, table, read_summary(folder)["eval_return_mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="with a cache that starts empty")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in RUNS:  # imported once, so that kills land in the run and not in Python's start-up
        catalog.load_script(catalog.find_script(name))
    root, chance = Path(tempfile.mkdtemp(prefix="refrl-kills-")), random.Random(args.seed)
    expected, seconds = {}, {}
    for name in RUNS:
        os.environ["REFRL_CACHE"], started = str(root / "cache"), time.monotonic()
        attempt(name, root / name, args.compile, None)
        expected[name], seconds[name] = result_of(root / name), time.monotonic() - started

    os.environ["REFRL_CACHE"] = str(root / "killed-cache")
    kills = in_a_save = runs = 0
    while kills < args.kills:
        name, folder = list(RUNS)[runs % len(RUNS)], root / f"run{runs}"
        while attempt(
            name,
            folder,
            args.compile,
            chance.uniform(0, seconds[name] / 2) if kills < args.kills else None,
        ):
            kills += 1
            in_a_save += any(folder.rglob("*.partial"))
        if result_of(folder) != expected[name]:
            raise SystemExit(f"{folder} differs from {root / name}")
        runs += 1
        print(
            f"{kills} kills, {in_a_save} of them in a save: {runs} runs ended identical", flush=True
        )
    shutil.rmtree(root)  # after a failure it stays, as evidence


if __name__ == "__main__":
    main()
