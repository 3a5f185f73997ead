"""The CSV files."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from typing import Any

from refrl.tools.report.comparisons import Comparison
from refrl.tools.report.findings import Findings
from refrl.tools.report.groups import script_name
from refrl.tools.report.published import Published
from refrl.tools.report.statistics import METHOD, Estimate
from refrl.tools.report.text import printable
from refrl.tools.report.view import EVALUATION

Rows = Iterator[Iterable[Any]]

_ESTIMATE = [field.name for field in fields(Estimate)]
_PUBLISHED = [field.name for field in fields(Published)]


def csv_files(findings: Findings) -> dict[str, str]:
    tables = {
        "scores.csv": _scores,
        "runs.csv": _runs,
        "curves.csv": _curves,
        "published.csv": _published,
        "comparisons.csv": _comparisons,
        "across_tasks.csv": _across_tasks,
    }
    return {name: _as_csv(rows(findings)) for name, rows in tables.items()}


def _scores(findings: Findings) -> Rows:
    yield [
        *("group", "label", "algorithm", "env", "dataset", "script", "budget", "runs", "counted"),
        *_ESTIMATE,
        "interval_method",
        *(f"published_{name}" for name in _PUBLISHED),
        "flags",
        "metric",
    ]
    flags = defaultdict(list)
    for flag in findings.flags:
        for group in flag.groups:
            flags[group].append(flag.text)
    for group in findings.groups:
        run, published = group.first, findings.published[group]
        yield [
            *(group.number, group.label, run.algorithm, run.env, run.dataset, script_name(run)),
            *(run.budget, len(group.runs), len(group.scores)),
            *astuple(group.estimate),
            METHOD,
            *(astuple(published[0]) if published else [None] * len(_PUBLISHED)),
            "; ".join(flags[group]),
            findings.view.metric,
        ]


def _runs(findings: Findings) -> Rows:
    is_return = findings.view.metric == EVALUATION
    scores = ["eval_return_mean" if is_return else findings.view.metric, "eval_return_std"]
    yield [
        *("folder", "group", "algorithm", "env", "dataset", "script", "seed", "status", "counted"),
        *("step", *scores, "eval_episodes", "seconds"),
        *("hardware", "commit", "problem"),
    ]
    numbers = {run.folder: group.number for group in findings.groups for run in group.runs}
    for run in findings.runs:
        yield [
            *(str(run.folder), numbers.get(run.folder), run.algorithm, run.env, run.dataset),
            *(script_name(run), run.seed, run.status, int(run.counted)),
            *(run.step, run.score, run.score_std, run.eval_episodes, run.seconds),
            *(run.hardware, run.commit, run.problem),
        ]


def _curves(findings: Findings) -> Rows:
    yield ["group", "label", "task", "metric", "step", "seconds", "runs", "mean", "low", "high"]
    for curve in findings.curves:
        names = (curve.group.number, curve.group.label, curve.group.task, curve.metric)
        steps = curve.steps.astype(int)
        columns = (steps, curve.seconds, curve.runs, curve.mean, curve.low, curve.high)
        for point in zip(*(column.tolist() for column in columns), strict=True):
            yield names + point


def _published(findings: Findings) -> Rows:
    yield ["group", "label", "budget", *_PUBLISHED]
    for group, scores in findings.published.items():
        for score in scores:
            yield [group.number, group.label, group.first.budget, *astuple(score)]


def _comparisons(findings: Findings) -> Rows:
    figures = [field.name for field in fields(Comparison)][2:]
    yield ["task", "group_a", "label_a", "runs_a", "group_b", "label_b", "runs_b", *figures]
    for pair in findings.comparisons:
        sides = [cell for g in (pair.a, pair.b) for cell in (g.number, g.label, len(g.scores))]
        yield [pair.a.task, *sides, *(getattr(pair, name) for name in figures)]


def _across_tasks(findings: Findings) -> Rows:
    yield ["tasks", "label", "script", "runs", *_ESTIMATE, "interval_method"]
    for row in findings.aggregates:
        method = ("; ".join(row.tasks), row.label, row.script, row.runs)
        yield [*method, *astuple(row.estimate), METHOD]


def _as_csv(rows: Rows) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return file.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.8g}" if math.isfinite(value) else ""
    if isinstance(value, str):
        # A spreadsheet would run such a cell as a formula.
        return printable(f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value)
    return value
