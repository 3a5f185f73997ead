"""Deciding which runs are seeds of one experiment, and naming each experiment."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from refrl.tools.report.runs import UNREADABLE, SavedRun
from refrl.tools.report.statistics import Estimate, estimate

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Group:
    """Runs that share label, algorithm, preset, task, script and settings."""

    number: int
    runs: list[SavedRun]
    differences: str

    @property
    def first(self) -> SavedRun:
        """Stands for all of the runs in what they share."""
        return self.runs[0]

    @property
    def task(self) -> str:
        return _task(self.first)

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.first.label or _method(self.first), self.differences]))

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.finished and run.score is not None]

    @cached_property
    def estimate(self) -> Estimate:
        return estimate([self.scores])


def group_runs(runs: Iterable[SavedRun]) -> list[Group]:
    """The groups of all readable runs, numbered from 1 in order of task and algorithm."""
    readable = (run for run in runs if run.status != UNREADABLE)
    families = split(readable, lambda run: (_task(run), run.label or _method(run)))
    groups: list[Group] = []
    for _, family in sorted(families.items()):
        variants = list(split(family, _identity).values())
        names = _differences([members[0] for members in variants])
        for name, members in sorted(zip(names, variants, strict=True), key=lambda pair: pair[0]):
            groups.append(Group(len(groups) + 1, members, name))
    return groups


def split(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return dict(parts)


def unversioned(env: str) -> str:
    """Hopper for Hopper-v4; Pong for both ALE/Pong-v5 and PongNoFrameskip-v4."""
    return re.sub(r"^ALE/|(NoFrameskip)?-v\d+$", "", env)


def script_name(run: SavedRun) -> str:
    return "+".join(digest[:8] for digest in run.scripts)


def setting(settings: Mapping[str, Any], key: str) -> str:
    """A setting much as it would be typed on the command line."""
    if key not in settings:
        return f"{key}=(unset)"
    value = settings[key]
    if value is None or isinstance(value, bool):
        return f"{key}={'null' if value is None else str(value).lower()}"
    return f"{key}={value}".replace(", ", ",")


def differing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = {key for config in configs for key in config}
    return sorted(key for key in keys if len({setting(config, key) for config in configs}) > 1)


def _task(run: SavedRun) -> str:
    return " from ".join(filter(None, [run.env, run.dataset])) or "unknown task"


def _method(run: SavedRun) -> str:
    return f"{run.algorithm} preset={run.preset}" if run.preset else run.algorithm


def _identity(run: SavedRun) -> Hashable:
    # Without its config, nothing shows that a run is another seed of any other.
    settings = frozenset(setting(run.settings, key) for key in run.settings) or run.folder
    return _method(run), run.scripts, settings


def _differences(variants: list[SavedRun]) -> list[str]:
    keys = differing_keys([run.settings for run in variants if run.settings])
    edited = len({run.scripts for run in variants}) > 1
    shares_a_label = len(set(map(_method, variants))) > 1
    names = []
    for run in variants:
        script = [f"script={script_name(run) or 'unknown'}"] if edited else []
        script = [_method(run)] * shares_a_label + script
        settings = [setting(run.settings, key) for key in keys]
        names.append(" ".join(script + (settings if run.settings else ["(no config)"])))
    return names
