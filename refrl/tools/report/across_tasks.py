"""One score for each method over the tasks that it shares with another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from refrl.tools.report.groups import Group, script_name, split
from refrl.tools.report.statistics import Estimate, estimate


@dataclass(frozen=True)
class Aggregate:
    tasks: tuple[str, ...]
    label: str
    script: str
    runs: int
    estimate: Estimate


def across_tasks(groups: Sequence[Group]) -> Iterator[Aggregate]:
    """For each method's set of tasks, the scaled scores of all methods that cover that set.

    A method is a label and a script. Its settings may differ between tasks, as tuned ones do.
    """
    scored = [group for group in groups if group.scores]
    scaled = {}
    for rivals in split(scored, lambda group: group.task).values():
        worst = min(min(group.scores) for group in rivals)
        span = max(max(group.scores) for group in rivals) - worst
        for group in rivals:
            scaled[group] = [(score - worst) / span if span else 1.0 for score in group.scores]
    methods = {
        method: {group.task: scaled[group] for group in members}
        for method, members in split(scored, lambda g: (g.label, script_name(g.first))).items()
    }
    for tasks in sorted({tuple(scores) for scores in methods.values() if len(scores) > 1}):
        covering = [method for method, scores in methods.items() if scores.keys() >= set(tasks)]
        # The scale comes from the runs themselves, so it says nothing about a method alone.
        if len(covering) > 1:
            for label, script in covering:
                strata = [methods[label, script][task] for task in tasks]
                yield Aggregate(tasks, label, script, sum(map(len, strata)), estimate(strata))
