"""Fills DQN's replay buffer with random play of Breakout, and prints the memory that it takes."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import hydra
import psutil
import torch

import refrl
from refrl.base.catalog import find_script

RECORDED = 4000  # frames; they are stored again and again, which saves an hour of emulation


def measure(size: int) -> float:
    """The rise in resident memory, in bytes."""
    overrides = [
        "env=breakout",
        "device=cpu",
        f"replay_buffer.size={size}",
        f"collector.frames_per_batch={RECORDED // 40}",
    ]
    with hydra.initialize_config_dir(str(find_script("dqn").parent), version_base="1.3"):
        cfg = hydra.compose("config", overrides)
    env = refrl.make_env(cfg)
    collector = iter(refrl.make_collector(env, lambda _: torch.zeros(1, dtype=torch.int64), cfg))
    batches = [next(collector) for _ in range(40)]  # within the warm-up, so the actions are random
    before = psutil.Process().memory_info().rss
    replay = refrl.make_replay_buffer(env, cfg)
    for _ in range(size // RECORDED + 1):
        for batch in batches:
            replay.extend(batch)
    replay.sample()
    return psutil.Process().memory_info().rss - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    for size in parser.parse_args().sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a fresh process for each size
            print(
                f"{size:>9,} frames: {pool.submit(measure, size).result() / 1e9:.2f} GB", flush=True
            )


if __name__ == "__main__":
    main()
