"""Means over runs, and how sure they are (Agarwal et al. 2021, arXiv:2108.13264)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000
METHOD = f"95% stratified percentile bootstrap, {RESAMPLES} resamples of the runs within each task"
PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Estimate:
    """Statistics of some scores. Spread and intervals are None where a task has a single run."""

    mean: float | None = None
    std: float | None = None
    mean_low: float | None = None
    mean_high: float | None = None
    iqm: float | None = None
    iqm_low: float | None = None
    iqm_high: float | None = None


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without its lowest and highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def estimate(tasks: Sequence[Sequence[float]]) -> Estimate:
    """Summarise the scores of one or more tasks, resampling each task's runs separately."""
    # Sorted scores and a fixed seed make the interval depend on nothing but the scores.
    strata = [np.sort(scores) for scores in tasks]
    generator = np.random.default_rng(0)
    pooled = np.concatenate(strata)
    if not len(pooled):
        return Estimate()
    mean, iqm = float(pooled.mean()), float(interquartile_mean(pooled))
    if min(map(len, strata)) < 2:
        return Estimate(mean=mean, iqm=iqm)
    samples = np.hstack([generator.choice(scores, (RESAMPLES, len(scores))) for scores in strata])
    mean_low, mean_high = np.percentile(samples.mean(-1), PERCENTILES).tolist()
    iqm_low, iqm_high = np.percentile(interquartile_mean(samples), PERCENTILES).tolist()
    return Estimate(mean, float(pooled.std(ddof=1)), mean_low, mean_high, iqm, iqm_low, iqm_high)


@functools.cache
def resampled_shares(runs: int, seed: int) -> np.ndarray:
    """Each run's share of each resample, as `[resample, run]`."""
    return np.random.default_rng(seed).multinomial(runs, np.full(runs, 1 / runs), RESAMPLES) / runs


def mean_band(curves: np.ndarray) -> np.ndarray:
    """The interval of the mean of `[point, run]` values, as `[2, point]`; NaN for a single run."""
    points, runs = curves.shape
    if runs < 2:
        return np.full((2, points), np.nan)
    # Not `@`: on a busy machine BLAS spends longer waking its threads than multiplying.
    means = np.einsum("pr,rd->pd", curves, np.ascontiguousarray(resampled_shares(runs, 0).T))
    return np.percentile(means, PERCENTILES, axis=-1)
