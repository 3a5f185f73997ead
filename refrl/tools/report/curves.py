"""A group's learning curve: its runs' logged returns, aligned by step and averaged."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refrl.tools.report.groups import Group
from refrl.tools.report.statistics import mean_band

EVALUATION = "eval/return"
TRAINING = "train/return"
BINS = 100


@dataclass(frozen=True)
class Curve:
    """Arrays of one length. `seconds` is the mean time that the runs took to reach each step."""

    group: Group
    metric: str
    finished: bool
    steps: np.ndarray
    seconds: np.ndarray
    runs: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def learning_curve(group: Group) -> Curve | None:
    """The curve of the finished runs, or of all when none finished. None if no return is logged."""
    finished = [run for run in group.runs if run.finished]
    for metric in (EVALUATION, TRAINING):
        logs = [_read_log(run.folder / "metrics.csv", metric) for run in finished or group.runs]
        if logs := [log for log in logs if len(log)]:
            break
    else:
        return None
    if metric == TRAINING:
        logs = _smooth(logs)
    steps = max(logs, key=lambda log: (log[-1, 0], len(log)))[:, 0]
    seconds, returns = (_align(logs, column, steps) for column in (1, 2))
    present = ~np.isnan(returns)
    band = np.empty((2, len(steps)))
    for runs in np.unique(present, axis=0):
        points = (present == runs).all(axis=1)
        band[:, points] = mean_band(returns[points][:, runs])
    mean_seconds = np.ma.masked_invalid(seconds).mean(axis=1).filled(np.nan)
    return Curve(
        group=group,
        metric=metric,
        finished=bool(finished),
        steps=steps,
        # Where a slow run's log ends, the mean of the others would step back in time.
        seconds=np.fmax.accumulate(mean_seconds),
        runs=present.sum(axis=1),
        mean=np.nanmean(returns, axis=1),
        low=band[0],
        high=band[1],
    )


def _read_log(path: Path, metric: str) -> np.ndarray:
    """Rows of step, seconds and the metric, in order of step."""
    points = {}
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
        # A last line without its end was torn by a kill, perhaps in the middle of a number.
        rows = csv.reader(io.StringIO(text[: text.rfind("\n") + 1]))
        header = next(rows, [])
        step, value = header.index("step"), header.index(metric)
        time = header.index("time/seconds") if "time/seconds" in header else len(header)
        for row in rows:
            if len(row) > max(step, value) and row[value]:
                seconds = _number(row[time]) if time < len(row) else np.nan
                points[_number(row[step])] = seconds, _number(row[value])
    except (OSError, ValueError, csv.Error):
        return np.empty((0, 3))
    log = np.array([(at, *point) for at, point in points.items()]).reshape(-1, 3)
    log = log[np.isfinite(log[:, [0, 2]]).all(axis=1)]
    return log[log[:, 0].argsort()]


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _smooth(logs: list[np.ndarray]) -> list[np.ndarray]:
    """Average each run within bins that all runs share, each placed at its last logged step."""
    edges = np.linspace(0, max(log[-1, 0] for log in logs), BINS + 1)
    bins = [np.searchsorted(edges, log[:, 0]) for log in logs]
    last_steps = np.zeros(BINS + 1)
    np.maximum.at(last_steps, np.concatenate(bins), np.concatenate(logs)[:, 0])
    smoothed = []
    for log, indices in zip(logs, bins, strict=True):
        used, starts, counts = np.unique(indices, return_index=True, return_counts=True)
        means = np.add.reduceat(log[:, 2], starts) / counts
        smoothed.append(np.column_stack([last_steps[used], log[starts + counts - 1, 1], means]))
    return smoothed


def _align(logs: list[np.ndarray], column: int, steps: np.ndarray) -> np.ndarray:
    """A column of every log at the steps, as `[step, run]`; NaN outside a run's own range."""
    return np.column_stack(
        [np.interp(steps, log[:, 0], log[:, column], left=np.nan, right=np.nan) for log in logs]
    )
