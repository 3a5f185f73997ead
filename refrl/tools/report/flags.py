"""Reasons to doubt a score, or a comparison between two."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refrl.tools.report.groups import Group, differing_keys, setting, split, unversioned


@dataclass(frozen=True)
class Flag:
    subject: str
    text: str
    groups: Sequence[Group]

    @classmethod
    def about(cls, group: Group, text: str) -> "Flag":
        return cls(f"Group {group.number} ({group.label} on {group.task})", text, [group])

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


def find_flags(groups: Sequence[Group]) -> list[Flag]:
    flags = []
    rivals = split(groups, lambda group: (unversioned(group.first.env), group.first.dataset))
    for task, members in rivals.items():
        subject = " from ".join(filter(None, task)) or members[0].task
        flags += [Flag(subject, text, members) for text in _between(members)]
    return flags + [Flag.about(group, text) for group in groups for text in _within(group)]


def _between(groups: list[Group]) -> Iterator[str]:
    versions = sorted({group.first.env for group in groups})
    if len(versions) > 1:
        yield f"groups differ in task version ({', '.join(versions)})"
    budgets = sorted({group.first.budget for group in groups if group.first.budget})
    if len(budgets) > 1:
        yield f"groups differ in budget ({', '.join(map(str, budgets))} steps)"
    protocols = [_evaluation(group) for group in groups if group.first.settings]
    if keys := differing_keys(protocols):
        values = sorted({setting(protocol, key) for protocol in protocols for key in keys})
        yield f"groups differ in evaluation ({', '.join(values)})"
    machines = {run.hardware for group in groups for run in group.runs if run.hardware}
    if len(machines) > 1:
        yield f"runs used {len(machines)} kinds of hardware, so their times do not compare"


def _evaluation(group: Group) -> dict[str, Any]:
    return {
        key: value
        for key, value in group.first.settings.items()
        if key.startswith("eval.") or key == "env.max_episode_steps"
        if value is not None and (key, value) != ("eval.epsilon", 0)
    }


def _within(group: Group) -> Iterator[str]:
    seeds = Counter(run.seed for run in group.runs if run.finished and run.seed is not None)
    for seed, count in sorted(seeds.items()):
        if count > 1:
            yield f"duplicate seed {seed} in {count} finished runs, which are not independent"
    if left_out := Counter(run.outcome for run in group.runs if not run.counted):
        causes = ", ".join(f"{count} {outcome}" for outcome, count in sorted(left_out.items()))
        yield f"{left_out.total()} of {len(group.runs)} runs not counted ({causes})"
    if len(group.first.scripts) > 1:
        yield "the script was edited before a resume"
