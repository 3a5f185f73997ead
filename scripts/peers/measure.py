"""One measurement of one side on one row."""

import csv
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from refrl.base.catalog import find_script
from refrl.base.errors import RunError
from refrl.base.run_folder import read_summary

from .install import python_of
from .process import run_pinned
from .rows import OURS, OURS_BF16, OURS_TWO_THREADS, ROWS, Row


@dataclass(frozen=True)
class Measurement:
    row: str
    side: str
    steps: int
    steps_per_second: float
    peak_megabytes: float
    startup_seconds: float | None = None
    compile_seconds: float | None = None


@dataclass(frozen=True)
class Bench:
    """What all the measurements of a comparison share."""

    core: int
    dataset: Path

    def product_rate(self) -> float:
        return run_pinned([sys.executable, "-m", "peers.product_rate"], self.core).printed_number

    def peer(self, name: str, side: str, scale: float) -> Measurement:
        program = {
            "sb3": ["peers.train_baselines", "stable_baselines3"],
            "sbx": ["peers.train_baselines", "sbx"],
            "rejax": ["peers.train_rejax"],
            "rltools": ["peers.train_rltools"],
            "d3rlpy": ["peers.train_d3rlpy", str(self.dataset)],
        }[side]
        window = ROWS[name].window(side, scale)
        finished = run_pinned([str(python_of(side)), "-m", *program, name, str(window)], self.core)
        return Measurement(name, side, window, finished.printed_number, finished.peak_megabytes)

    def ours(self, name: str, side: str, scale: float, cache: Path | None) -> Measurement:
        row = ROWS[name]
        window = row.window(OURS, scale)
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder) / "run"
            command = [sys.executable, "-m", "refrl", "train", *self._our_run(row, window)]
            command.append(f"hydra.run.dir='{run}'")
            command.append("precision=bf16" if side == OURS_BF16 else "precision=fp32")
            threads = 2 if side == OURS_TWO_THREADS else 1
            command.append(f"threads={threads}")
            finished = run_pinned(command, self.core, _using(cache), cores=threads)
            summary = read_summary(run)
            if summary["compiled"] is not True:
                raise RunError(f"The {name} row ran without compiling, so its time does not count.")
            rate = _steady_rate(run, row.warm_up, row.warm_up + window)
        return Measurement(
            name,
            side,
            window,
            rate,
            finished.peak_megabytes,
            startup_seconds=summary["started"] - finished.launched,
            compile_seconds=summary["compile_seconds"],
        )

    def time_shares(self, name: str, scale: float, cache: Path | None) -> dict[str, float]:
        row = ROWS[name]
        window = row.window(OURS, scale)
        command = [sys.executable, "-m", "peers.time_shares"]
        command += [str(row.warm_up), str(row.warm_up + window), *self._our_run(row, window)]
        with tempfile.TemporaryDirectory() as folder:
            finished = run_pinned([*command, f"hydra.run.dir='{folder}'"], self.core, _using(cache))
        return json.loads(finished.output.splitlines()[-1])

    def _our_run(self, row: Row, window: int) -> list[str]:
        # One period more, because the last line of metrics.csv includes the end of the run.
        steps = row.warm_up + window + row.period
        command = [str(find_script(row.algorithm)), *row.overrides]
        command += ["seed=0", "device=cpu", "compile=true", "eval.episodes=0"]
        command += ["checkpoint.interval=0", f"logger.interval={row.period}"]
        if row.offline:
            command += [f"dataset='{self.dataset}'", f"optim.gradient_steps={steps}"]
        else:
            command.append(f"collector.total_frames={steps}")
        if row.hidden_sizes:
            command.append(f"network.hidden_sizes={list(row.hidden_sizes)}")
        if row.batch_size:
            command.append(f"optim.batch_size={row.batch_size}")
        return command


def _using(cache: Path | None) -> dict[str, str] | None:
    return {"REFRL_CACHE": str(cache)} if cache else None


def seconds_by_step(run: Path) -> dict[int, float]:
    with (run / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return {int(row["step"]): float(row["time/seconds"]) for row in csv.DictReader(file)}


def _steady_rate(run: Path, first: int, last: int) -> float:
    seconds = seconds_by_step(run)
    if first not in seconds or last not in seconds:
        raise RunError(f"metrics.csv has no time for step {first} or {last}: {sorted(seconds)}")
    return (last - first) / (seconds[last] - seconds[first])
