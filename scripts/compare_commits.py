"""Runs benchmarks/ on two commits, and prints a Markdown table that flags real changes.

Both sides run at once on one core, so the scheduler alternates them every few milliseconds, and
whatever slows the machine slows both. They are timed by CPU.
Arguments that it does not know go to pytest: `-k replay` picks some of the benchmarks.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median, stdev

ROOT = Path(__file__).resolve().parent.parent
ROUNDS, STUDENT_99 = 6, 4.03  # the interval, in standard errors, for that many
LEAST_CHANGE = 0.03  # two copies of the same code may differ by their places in memory
Times = dict[str, float]


def export(commit: str, folder: Path) -> None:
    """The commit's files, with the package laid out as when installed."""
    archive = folder.with_suffix(".tar")
    if subprocess.run(["git", "-C", ROOT, "archive", "--output", archive, commit]).returncode:
        raise SystemExit(2)
    shutil.unpack_archive(archive, folder)
    (folder / "configs").rename(folder / "refrl" / "configs")
    (folder / "sota-implementations").rename(folder / "refrl" / "algorithms")


def measure(folders: list[Path], options: list[str]) -> dict[Path, Times]:
    """One round: the median CPU seconds of each benchmark, in each folder."""
    command = [sys.executable, "-m", "pytest", "-q", "benchmarks", "--benchmark-json=times.json"]
    command += ["--benchmark-timer=time.process_time", "--benchmark-quiet", *options]
    sides, times = {}, {}
    for folder in folders:
        (folder / "times.json").write_bytes(b"")
        environment = os.environ | {"PYTHONPATH": str(folder)}
        sides[folder] = subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr)
    for folder, side in sides.items():
        side.wait()
        found = json.loads((folder / "times.json").read_bytes() or "{}").get("benchmarks", [])
        times[folder] = {each["name"]: each["stats"]["median"] for each in found}
    return times


def judge(before: list[float], after: list[float]) -> list[str]:
    """The change, its 99% interval over the rounds, and a flag if it lies outside that."""
    if min(len(before), len(after)) < ROUNDS:
        return ["", "", "missing on one side"]
    changes = [math.log(new / old) for old, new in zip(before, after, strict=True)]
    change, noise = fmean(changes), STUDENT_99 * stdev(changes) / math.sqrt(ROUNDS)
    flag = "**slower**" if change > 0 else "**faster**"
    is_real = abs(change) > max(noise, LEAST_CHANGE)
    return [f"{math.expm1(change):+.1%}", f"±{noise:.1%}", flag if is_real else ""]


def table(before: list[Times], after: list[Times]) -> str:
    lines = [
        "| Benchmark | Before, ms | After, ms | Change | Noise | |",
        "|---|--:|--:|--:|--:|---|",
    ]
    for name in sorted(set().union(*before, *after)):
        sides = [[times[name] for times in side if name in times] for side in (before, after)]
        cells = [f"{median(side) * 1e3:.3f}" if side else "" for side in sides]
        lines.append(f"| {' | '.join([name, *cells, *judge(*sides)])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before")
    parser.add_argument("after")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, side) for side in ("old", "new")]
        for commit, folder in zip((args.before, args.after), folders, strict=True):
            export(commit, folder)
        if sys.platform == "linux":
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        rounds = [measure(folders[:: (-1) ** n], options) for n in range(ROUNDS)]
    before, after = ([times[folder] for times in rounds] for folder in folders)
    if not any(after):
        raise SystemExit(f"No benchmark ran on {args.after}.")
    print(table(before, after))


if __name__ == "__main__":
    main()
