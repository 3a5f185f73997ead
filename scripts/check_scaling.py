"""How much faster a run is as several processes than as one, each with a core and one thread.

Run it on an idle machine. It also gives the bytes of gradients that an update exchanges.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from peers.dataset import write_dataset
from peers.measure import seconds_by_step

from refrl.base.catalog import find_script
from refrl.base.run_folder import read_summary
from refrl.run.checkpoint import Checkpoints


class Row(NamedTuple):
    command: str
    period: int  # steps between two readings of the clock
    periods: int  # the first two are not timed, nor is the last


PPO = "ppo env=halfcheetah env.num_envs={} collector.frames_per_batch={} optim.batch_size={}"
ROWS = {
    "ppo_8": Row(PPO.format(8, 2048, 64), 8192, 9),
    "ppo_64": Row(PPO.format(64, 16_384, 2048), 16_384, 9),
    "cql": Row("cql env=halfcheetah loss.cloning_steps=0", 8, 9),
    "sac": Row("sac env=halfcheetah env.num_envs=2 collector.init_random_frames=200", 200, 8),
}


def train(row: Row, processes: int, folder: Path, dataset: Path) -> float:
    """Steps per second."""
    name, *overrides = row.command.split()
    budget = "optim.gradient_steps" if name == "cql" else "collector.total_frames"
    overrides += [f"{budget}={row.period * row.periods}", f"logger.interval={row.period}"]
    overrides += [f"dataset={dataset}"] * (name == "cql")
    overrides += ["device=cpu", "compile=true", "eval.episodes=0", "checkpoint.interval=0"]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command = [sys.executable, *launcher, "--master-addr=127.0.0.1", find_script(name), *overrides]
    ended = subprocess.run(
        [*map(str, command), f"hydra.run.dir={folder}"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if ended.returncode or not read_summary(folder)["compiled"]:
        raise SystemExit(f"{row.command} did not train on the fast path:\n{ended.stderr[-4000:]}")
    (first, start), *_, (last, end) = list(seconds_by_step(folder).items())[1:-1]
    return (last - first) / (end - start)


def gradient_bytes(folder: Path) -> int:
    parts = (Checkpoints(folder).load() or {})["parts"].values()
    moments = [each for part in parts for each in part.get("state", {}).values()]
    return sum(each["exp_avg"].nbytes for each in moments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"| Steps per second | One | {args.processes} processes | Ratio | kB an update |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(dataset := Path(scratch, "dataset.npz"))
        for name in args.rows:
            rates = []
            for number, processes in enumerate([1, args.processes] * args.repeats):
                folder = Path(scratch, f"{name}{number}")
                rates.append(train(ROWS[name], processes, folder, dataset))
            one, several = median(rates[::2]), median(rates[1::2])
            # Of neighbours in time, because a shared host's speed drifts.
            ratios = [wide / alone for alone, wide in zip(rates[::2], rates[1::2], strict=True)]
            ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            figures = f"{one:,.1f} | {several:,.1f} | {ratio}"
            size = gradient_bytes(folder) / 1e3
            print(f"| `{ROWS[name].command}` | {figures} | {size:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
