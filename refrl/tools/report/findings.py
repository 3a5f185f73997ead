"""All that a report says, before it is put into any format."""

from dataclasses import dataclass

from refrl.tools.report.across_tasks import Aggregate, across_tasks
from refrl.tools.report.curves import TRAINING, Curve, learning_curve
from refrl.tools.report.flags import Flag, find_flags
from refrl.tools.report.groups import Group, group_runs
from refrl.tools.report.published import Published, published_scores
from refrl.tools.report.runs import SavedRun


@dataclass(frozen=True)
class Findings:
    runs: list[SavedRun]
    groups: list[Group]
    curves: list[Curve]
    published: dict[Group, list[Published]]
    aggregates: list[Aggregate]
    flags: list[Flag]

    @property
    def left_out(self) -> list[SavedRun]:
        return [run for run in self.runs if not run.counted]


def examine(runs: list[SavedRun]) -> Findings:
    groups = group_runs(runs)
    curves = {group: learning_curve(group) for group in groups}
    flags = find_flags(groups)
    for group, curve in curves.items():
        if curve and curve.metric == TRAINING:
            flags.append(Flag.about(group, "no eval/return, so the curve shows train/return"))
        drawn = curve.runs.max() if curve else 0
        if (missing := sum(run.finished for run in group.runs) - drawn) > 0:
            text = f"the curve lacks {missing} of the finished runs: no usable metrics.csv"
            flags.append(Flag.about(group, text))
    return Findings(
        runs=runs,
        groups=groups,
        curves=[curve for curve in curves.values() if curve],
        published={group: published_scores(group.first) for group in groups},
        aggregates=list(across_tasks(groups)),
        flags=sorted(flags, key=lambda flag: flag.groups[0].number),
    )
