"""All that a report says, before it is put into any format."""

from dataclasses import dataclass

from refrl.tools.report.across_tasks import Aggregate, across_tasks
from refrl.tools.report.comparisons import Comparison, comparisons
from refrl.tools.report.curves import Curve, learning_curve
from refrl.tools.report.flags import Flag, find_flags
from refrl.tools.report.groups import Group, group_runs
from refrl.tools.report.published import Published, published_scores
from refrl.tools.report.runs import SavedRun
from refrl.tools.report.view import EVALUATION, View, merges, overlooking, scored_by


@dataclass(frozen=True)
class Findings:
    view: View
    runs: list[SavedRun]
    groups: list[Group]
    curves: list[Curve]
    published: dict[Group, list[Published]]
    aggregates: list[Aggregate]
    comparisons: list[Comparison]
    flags: list[Flag]

    @property
    def left_out(self) -> list[SavedRun]:
        return [run for run in self.runs if not run.counted]


def examine(runs: list[SavedRun], view: View | None = None) -> Findings:
    view = view or View()
    runs = scored_by(view.metric, runs)
    groups = group_runs(overlooking(view.ignore, runs))
    curves = {group: learning_curve(group, view) for group in groups}
    flags = find_flags(groups) + list(merges(groups, runs) if view.ignore else ())
    for group, curve in curves.items():
        if curve and curve.metric != view.metric:
            flags.append(Flag.about(group, "no eval/return, so the curve shows train/return"))
        drawn = curve.runs.max() if curve else 0
        if (missing := sum(run.finished for run in group.runs) - drawn) > 0:
            cause = f"no {view.metric} can be read from metrics.csv (--metric picks another column)"
            flags.append(
                Flag.about(group, f"the curve lacks {missing} of the finished runs: {cause}")
            )
    return Findings(
        view=view,
        runs=runs,
        groups=groups,
        curves=[curve for curve in curves.values() if curve],
        published={
            group: published_scores(group.first) if view.metric == EVALUATION else []
            for group in groups
        },
        aggregates=list(across_tasks(groups)),
        comparisons=list(comparisons(groups)),
        flags=sorted(flags, key=lambda flag: flag.groups[0].number),
    )
