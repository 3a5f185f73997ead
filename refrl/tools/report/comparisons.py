"""How two groups on a task differ, and how sure that is (Agarwal et al. 2021, section 4.3)."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from refrl.tools.report.groups import Group, split
from refrl.tools.report.statistics import PERCENTILES, resampled_shares

ENOUGH_RUNS = 5
MOST_GROUPS = 50  # on a task; more are compared with the highest only


@dataclass(frozen=True)
class Comparison:
    a: Group
    b: Group
    difference: float  # of the means, a - b
    difference_low: float | None
    difference_high: float | None
    p_improvement: float  # that a run of a scores higher than one of b; a tie counts half
    p_low: float | None
    p_high: float | None
    note: str


def comparisons(groups: Sequence[Group]) -> Iterator[Comparison]:
    for rivals in split((group for group in groups if group.scores), lambda g: g.task).values():
        ranked = sorted(rivals, key=lambda group: -np.mean(group.scores))
        pairs = itertools.combinations(ranked, 2)
        for a, b in itertools.islice(pairs, len(ranked) - 1 if len(ranked) > MOST_GROUPS else None):
            yield _compare(a, b)


def _compare(a: Group, b: Group) -> Comparison:
    first, second = np.sort(a.scores), np.sort(b.scores)
    wins = (np.sign(first[:, None] - second) + 1) / 2
    gap, chance, fewest = float(first.mean() - second.mean()), float(wins.mean()), min(wins.shape)
    if fewest < 2:
        return Comparison(
            a, b, gap, None, None, chance, None, None, "too few seeds for an interval"
        )
    left, right = resampled_shares(len(first), 0), resampled_shares(len(second), 1)
    gaps = np.einsum("dr,r->d", left, first) - np.einsum("dr,r->d", right, second)
    chances = (np.einsum("dr,rs->ds", left, wins) * right).sum(1)
    (low, p_low), (high, p_high) = np.percentile([gaps, chances], PERCENTILES, axis=1).tolist()
    note = f"too few seeds: under {ENOUGH_RUNS}, intervals are far too narrow"
    return Comparison(a, b, gap, low, high, chance, p_low, p_high, note * (fewest < ENOUGH_RUNS))
