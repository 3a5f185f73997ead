"""A group's learning curve: its runs' logged values, aligned by step and averaged."""

import math
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from refrl.base.errors import InputError, say
from refrl.base.metrics import read_rows
from refrl.tools.report.groups import Group
from refrl.tools.report.runs import SavedRun
from refrl.tools.report.statistics import mean_band
from refrl.tools.report.view import EVALUATION, View

TRAINING = "train/return"
BINS = 100
MOST_POINTS = 2000  # of one run; a longer log is averaged over neighbouring rows


@dataclass(frozen=True)
class Curve:
    """Arrays of one length. `seconds` is the mean time that the runs took to reach each step."""

    group: Group
    metric: str
    smooth: int
    finished: bool
    steps: np.ndarray
    seconds: np.ndarray
    runs: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def learning_curve(group: Group, view: View) -> Curve | None:
    """The curve of the finished runs, or of all when none finished. None if nothing is logged."""
    finished = [run for run in group.runs if run.finished]
    runs_to_read = tqdm(finished or group.runs, f"Group {group.number}", unit="run", delay=2)
    metrics = (EVALUATION, TRAINING) if view.metric == EVALUATION else (view.metric,)
    read = [_read_log(run, metrics, view.smooth) for run in runs_to_read]
    for metric in metrics:
        if logs := [log[metric] for log in read if len(log[metric])]:
            break
    else:
        return None
    if metric != view.metric:
        logs = _binned(logs)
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
        smooth=view.smooth,
        finished=bool(finished),
        steps=steps,
        # Where a slow run's log ends, the mean of the others would step back in time.
        seconds=np.fmax.accumulate(mean_seconds),
        runs=present.sum(axis=1),
        mean=np.nanmean(returns, axis=1),
        low=band[0],
        high=band[1],
    )


def _read_log(run: SavedRun, metrics: tuple[str, ...], smooth: int) -> dict[str, np.ndarray]:
    """For each metric, rows of step, seconds and the value, in order of step."""
    points: dict[str, dict[int, tuple[float, float]]] = {metric: {} for metric in metrics}
    try:
        for step, cells in read_rows(run.folder / "metrics.csv", run.step or -1):
            for metric, found in points.items():
                if metric in cells:
                    found[step] = _number(cells.get("time/seconds", "nan")), _number(cells[metric])
        last = points[metrics[0]].get(run.step or -1) if run.finished else None
        if last and run.score and not math.isclose(last[1], run.score, rel_tol=0.01, abs_tol=1):
            raise InputError(f"metrics.csv ends at {last[1]:g}, but the score is {run.score:g}")
    except InputError as error:
        say(f"Warning: {run.folder} is left out of its curve: {error}.")
        points = {metric: {} for metric in points}
    return {metric: _thinned(found, smooth) for metric, found in points.items()}


def _thinned(points: dict[int, tuple[float, float]], smooth: int) -> np.ndarray:
    log = np.column_stack([list(points), np.reshape(list(points.values()), (-1, 2))])
    log = log[np.isfinite(log[:, 2])]
    log = log[log[:, 0].argsort()]
    if (width := min(smooth, len(log))) > 1:  # trailing, so that no point knows of its future
        sums = np.convolve(log[:, 2], np.ones(width))[: len(log)]
        log[:, 2] = sums / np.minimum(np.arange(1, len(log) + 1), width)
    if len(log) <= MOST_POINTS:
        return log
    edges = np.linspace(0, len(log), MOST_POINTS + 1).astype(int)
    means = np.add.reduceat(log[:, 2], edges[:-1]) / np.diff(edges)
    return np.column_stack([log[edges[1:] - 1, :2], means])


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _binned(logs: list[np.ndarray]) -> list[np.ndarray]:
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
