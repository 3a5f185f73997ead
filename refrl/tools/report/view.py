"""The options that change what a report looks at: its metric, and the keys that it overlooks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from refrl.base.errors import InputError, nearest
from refrl.base.metrics import read_rows
from refrl.base.settings import INCIDENTAL, matches
from refrl.tools.report.flags import Flag
from refrl.tools.report.groups import Group, differing_keys, split
from refrl.tools.report.runs import SavedRun

EVALUATION = "eval/return"


@dataclass(frozen=True)
class View:
    metric: str = EVALUATION
    smooth: int = 1  # points of a curve
    ignore: Sequence[str] = ()


def scored_by(metric: str, runs: list[SavedRun]) -> list[SavedRun]:
    """A run's score is then the last value in that column."""
    if metric == EVALUATION:
        return runs
    columns: set[str] = set()
    rescored = []
    for run in runs:
        last: dict[str, str] = {}
        try:
            for _, cells in read_rows(run.folder / "metrics.csv", run.step or -1):
                last |= cells
            score = float(last[metric]) if metric in last else math.nan
            problem = "" if math.isfinite(score) else f"no finite {metric}"
        except (InputError, ValueError) as error:
            score, problem = math.nan, str(error)
        columns |= last.keys()
        problems = "; ".join(filter(None, [run.problem, problem]))
        rescored.append(
            replace(run, score=None if problem else score, score_std=None, problem=problems)
        )
    if metric not in columns:
        raise InputError(
            f"--metric {metric}: no run has logged it.{nearest(metric, columns)} "
            f"They have: {', '.join(sorted(columns)) or 'nothing'}."
        )
    return rescored


def overlooking(keys: Sequence[str], runs: list[SavedRun]) -> list[SavedRun]:
    known = {"script", "seed", *INCIDENTAL, *(key for run in runs for key in run.settings)}
    for key in keys:
        if key in ("env", "env.name"):
            raise InputError(f"--ignore {key}: scores of different tasks cannot be averaged.")
        if not (matches(key, INCIDENTAL) or any(matches(name, [key]) for name in known)):
            raise InputError(f"--ignore {key}: no run has that key.{nearest(key, known)}")
    return (
        [
            replace(
                run,
                settings={
                    key: value for key, value in run.settings.items() if not matches(key, [*keys])
                },
                scripts=() if "script" in keys else run.scripts,
                dataset="any dataset" if run.dataset and "dataset" in keys else run.dataset,
                label="" if matches("logger.label", [*keys]) else run.label,
            )
            for run in runs
        ]
        if keys
        else runs
    )


def merges(groups: Sequence[Group], runs: Sequence[SavedRun]) -> Iterator[Flag]:
    """A reader of the table must learn that its runs were not all alike."""
    originals = {run.folder: run for run in runs}
    for group in groups:
        members = [originals[run.folder] for run in group.runs]
        keys = differing_keys([run.settings for run in members])
        if keys := keys + ["script"] * (len(split(members, lambda run: run.scripts)) > 1):
            yield Flag.about(group, f"--ignore merged runs that differ in {', '.join(keys)}")
