"""Runs a suite from scripts/suites on any launcher, and ends with the report.

Finished runs are skipped and interrupted ones resume, so the same command can be repeated.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from refrl.base.errors import InputError, RunError, nearest
from refrl.base.run_folder import read_summary
from refrl.base.settings import load_yaml
from refrl.launch.messages import exit_status

SUITES = Path(__file__).parent / "suites"
REQUIRED = ("script", "tasks", "steps", "seeds", "steps_per_second")
FIELDS = (*REQUIRED, "name", "overrides", "collect")
REFRL = [sys.executable, "-m", "refrl"]
LAUNCHERS = ("basic", "joblib", "submitit_local", "submitit_slurm", "ray")


@dataclass
class Row:
    """One algorithm on one task, over seeds counted from 0."""

    name: str
    script: str
    overrides: list[str]
    steps: int
    seeds: int
    steps_per_second: float
    collect: dict[str, Any] = field(default_factory=dict)  # a dataset to record from seed 0

    def remaining(self, out: Path) -> dict[int, int]:
        """The steps that each unfinished seed still needs."""
        left = {}
        for seed in range(self.seeds):
            path = out / self.name / f"seed_{seed}" / "summary.json"
            summary = read_summary(path.parent) if path.exists() else {}
            if summary.get("status") != "finished":
                left[seed] = self.steps - summary.get("step", 0)
        return left

    def arguments(self) -> list[str]:
        offline = any(override.startswith("dataset=") for override in self.overrides)
        budget = "optim.gradient_steps" if offline else "collector.total_frames"
        return [*self.overrides, f"{budget}={self.steps}"]


def load_suite(name: str, data: Path = Path()) -> list[Row]:
    path = Path(name) if name.lower().endswith((".yaml", ".yml")) else SUITES / f"{name}.yaml"
    if not path.is_file():
        known = sorted(suite.stem for suite in SUITES.glob("*.yaml"))
        raise InputError(
            f"There is no suite {name}.{nearest(name, known)} Choose from: {', '.join(known)}."
        )
    entries = load_yaml(path)
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise InputError(f"{path} must be a list of entries, each with {', '.join(REQUIRED)}.")
    for entry in entries:
        for name in (name for name in entry if name not in FIELDS):
            raise InputError(f"{path}: {name} is not a field.{nearest(str(name), FIELDS)}")
        for name in (name for name in REQUIRED if name not in entry):
            raise InputError(f"{path}: an entry lacks {name}.")
        for name in ("steps", "seeds", "steps_per_second"):
            if type(entry[name]) not in (int, float):
                raise InputError(f"{path}: {name} must be a number, not {entry[name]!r}.")
    return [row for entry in entries for row in _rows_of(entry, data)]


def _rows_of(entry: dict[str, Any], data: Path) -> Iterator[Row]:
    tasks = entry["tasks"]
    if isinstance(tasks, str):  # the name of a list in a text file
        tasks = (SUITES / tasks).read_text(encoding="utf-8").split()
    for task in tasks:
        values = {"task": task, "family": task.partition("_")[0], "data": data.absolute()}
        yield Row(
            name=f"{entry.get('name') or entry['script']}_{task.lower()}",
            script=entry["script"],
            overrides=[
                part.format(**values) for part in entry.get("overrides", "env={task}").split()
            ],
            steps=entry["steps"],
            seeds=entry["seeds"],
            steps_per_second=entry["steps_per_second"],
            collect=entry.get("collect", {}),
        )


def print_estimate(rows: list[Row], out: Path) -> None:
    total = 0.0
    for row in rows:
        left = row.remaining(out)
        hours = sum(left.values()) / row.steps_per_second / 3600
        total += hours
        print(f"{row.name:<36} {len(left)} of {row.seeds} runs to do {hours:>10.2f} core-hours")
    print(f"About {total:,.1f} core-hours in all, by the rough speeds in the suite.", flush=True)


def launch(row: Row, args: argparse.Namespace) -> subprocess.Popen[bytes]:
    sweep = [
        "-m",
        f"hydra/launcher={args.launcher}",
        f"hydra.sweep.dir={args.out / row.name}",
        "hydra.sweep.subdir=seed_${seed}",
        f"seed={','.join(map(str, row.remaining(args.out)))}",
    ]
    return subprocess.Popen(
        [*REFRL, "train", row.script, *sweep, *row.arguments(), *args.overrides]
    )


def record_dataset(row: Row, out: Path) -> None:
    from refrl.datasets.minari_store import store_folder

    if not (store_folder() / row.collect["dataset-id"]).exists() and not row.remaining(out):
        options = [f"--{name}={value}" for name, value in row.collect.items()]
        subprocess.run([*REFRL, "collect", str(out / row.name / "seed_0"), *options], check=False)


def reproduce(args: argparse.Namespace) -> None:
    rows = [row for row in load_suite(args.suite, args.data) if args.only.lower() in row.name]
    if not rows:
        raise InputError(f"No row of {args.suite} has {args.only} in its name.")
    print_estimate(rows, args.out)
    if args.estimate:
        return
    queued = []
    try:
        for row in rows:
            if row.remaining(args.out):
                queued.append(launch(row, args))
                if row.collect or args.launcher not in ("submitit_slurm", "ray"):  # which queue
                    queued[-1].wait()
            if row.collect:
                record_dataset(row, args.out)
    finally:
        for sweep in queued:  # after Ctrl-C too: the sweeps are saving
            sweep.wait()
    report = subprocess.run(
        [*REFRL, "report", str(args.out), "--out", str(args.out / "report")], check=False
    )
    if unfinished := [row.name for row in rows if row.remaining(args.out)]:
        raise RunError(f"Not finished: {', '.join(unfinished)}. Repeat the command to go on.")
    if report.returncode:
        raise RunError("The runs have finished, but the report has failed.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", help="a name in scripts/suites, or a .yaml file like those")
    parser.add_argument("overrides", nargs="*", help="KEY=VALUE for every run, or for the launcher")
    parser.add_argument("--out", type=Path, help="default: outputs/SUITE")
    parser.add_argument("--launcher", choices=LAUNCHERS, default="basic")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="only rows with this in the name"
    )
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the D4RL files")
    parser.add_argument("--estimate", action="store_true", help="print the time it needs, and stop")
    args = parser.parse_intermixed_args()
    args.out = (args.out or Path("outputs", Path(args.suite).stem)).expanduser()
    return exit_status(lambda: reproduce(args))


if __name__ == "__main__":
    sys.exit(main())
