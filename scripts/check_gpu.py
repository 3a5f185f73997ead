"""Everything that needs a GPU: tests/devices/test_on_device.py, then the speed beside LeanRL's.

Each script gets a process of its own, because one CUDA error spoils all that follows in it.
"""

import argparse
import csv
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from stacks import copy_tests

from refrl.base.catalog import scripts

PYTEST = (
    "pytest",
    "--quiet",
    "--tb=short",
    "--no-header",
    "--show-capture=stderr",
    "-p",
    "no:cacheprovider",
)
NCCL = "tests/torchrun/test_torchrun.py::test_cuda_graphs_are_cut_where_gradients_cross"
CORES = os.cpu_count() or 1


class Row(NamedTuple):
    title: str
    command: str
    interval: int  # frames between two rates
    leanrl: int  # frames per second on an H100, from its README
    aim: int | None


OFF_POLICY = "env=halfcheetah collector.init_random_frames={interval}"
ROWS = [
    Row("PPO, HalfCheetah", "ppo env=halfcheetah", 4096, 1774, 2 * 1774),
    Row("SAC, HalfCheetah", f"sac {OFF_POLICY}", 1000, 725, 2 * 725),
    Row("TD3, HalfCheetah", f"td3 {OFF_POLICY}", 1000, 936, 2 * 936),
    Row(
        "PPO, Breakout",
        f"ppo env=breakout env.workers={min(CORES, 8)} optim.epochs=4",
        1024,
        6809,
        None,
    ),
]
UNTIMED, TIMED = 2, 5  # intervals; the first hold the warm-up and the captures


def run(folder: Path, seconds: int, *arguments: str) -> tuple[bool, str]:
    """Whether `python -m ARGUMENTS` passed, and what it printed."""
    try:
        ended = subprocess.run(
            [sys.executable, "-m", *arguments], cwd=folder, timeout=seconds, encoding="utf-8",
            errors="replace", stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
    except subprocess.TimeoutExpired as error:
        return False, f"{(error.output or b'').decode(errors='replace')}\nNo end after {seconds} s."
    return ended.returncode == 0, ended.stdout


def report(name: str, passed: bool, output: str, verdict: str) -> bool:
    print(f"{'passed' if passed else 'FAILED'}  {name}: {verdict}", flush=True)
    if not passed:
        print(output[-6000:], flush=True)
    return passed


def run_tests(folder: Path, device: str, seconds: int) -> list[bool]:
    pytest = (*PYTEST, f"--device={device}")
    found, listing = run(
        folder, seconds, *pytest, "--collect-only", "tests/devices/test_on_device.py", NCCL
    )
    groups: dict[str, list[str]] = {}
    names = scripts()
    for test in re.findall(r"^tests/\S+::\S+", listing, re.MULTILINE):
        named = [word for word in re.split(r"[][-]", test) if word in names]
        groups.setdefault(named[0] if named else test.partition("::")[2], []).append(test)
    if not (found and groups):
        return [report("finding the tests", False, listing, "none ran")]

    def run_group(name: str) -> bool:
        scratch = f"--basetemp={folder / str(list(groups).index(name))}"
        passed, output = run(folder, seconds, *pytest, scratch, *groups[name])
        return report(name, passed, output, output.strip().rpartition("\n")[2])

    with ThreadPoolExecutor(min(CORES, 8)) as pool:
        return list(pool.map(run_group, groups))


def measure(row: Row, folder: Path, device: str, seconds: int) -> bool:
    result = folder / row.title.replace(", ", "_")
    settings = f"{row.command} logger.interval={{interval}}".format(interval=row.interval).split()
    settings += [f"collector.total_frames={(UNTIMED + TIMED) * row.interval}", "eval.episodes=0"]
    settings += [f"device={device}", "compile=true", f"hydra.run.dir={result}"]
    passed, output = run(folder, seconds, "refrl", "train", *settings)
    if not passed or "runs eagerly" in output:
        return report(row.title, False, output, "it did not train on the fast path")
    with (result / "metrics.csv").open(encoding="utf-8") as file:
        rates = [float(line["time/frames_per_second"]) for line in csv.DictReader(file)]
    rate = statistics.median(rates[UNTIMED:])
    verdict = f"{rate:,.0f} frames/s, {rate / row.leanrl:.2f}x LeanRL's {row.leanrl:,} on an H100"
    return report(row.title, True, output, verdict + (f"; aim {row.aim:,}" if row.aim else ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device, started = parser.parse_args().device, time.monotonic()
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit(f"torch {torch.__version__} finds no GPU. DEVICE=cpu runs without one.")
    name = torch.cuda.get_device_name() if device == "cuda" else f"{CORES} cores"
    print(f"torch {torch.__version__} on {name}", flush=True)
    seconds = 240 if device == "cuda" else 1800  # for one process; a CPU must compile
    with tempfile.TemporaryDirectory(prefix="refrl-") as scratch:
        copy_tests(Path(scratch))
        passed = run_tests(Path(scratch), device, seconds)
        passed += [measure(row, Path(scratch), device, seconds) for row in ROWS]
    print(f"{sum(passed)} of {len(passed)} passed, in {time.monotonic() - started:.0f} s")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
