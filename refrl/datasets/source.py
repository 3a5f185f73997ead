"""What is known of a dataset before its rows are read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from refrl.datasets.episodes import Episodes
from refrl.datasets.frames import Reading


@dataclass(frozen=True)
class Task:
    """The environment that a dataset says it was recorded in. None of this is trusted."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    library: str | None = None
    wrappers: list[Any] = field(default_factory=list)
    entry_point: str | None = None
    action_mask: str | None = None


@dataclass(frozen=True)
class ReferenceScores:
    label: str
    low: float
    high: float


@dataclass(frozen=True)
class Source:
    observation_space: spaces.Space
    read: Callable[[Reading, int | None], Episodes]  # the second argument is the task's step limit
    action_space: spaces.Space | None = None
    task: Task | None = None
    reference_scores: ReferenceScores | None = None
    is_ordered: bool = False  # whether the user has listed the observation's parts
