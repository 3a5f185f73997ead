"""What every kind of simulator shares."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from refrl.base.errors import InputError
from refrl.envs.spaces import Spaces

Settings = Mapping[str, Any]


class Episode(NamedTuple):
    score: float
    length: int
    success: float | None = None
    info: Mapping[str, float] = {}  # the sums of env.info_keys


@dataclass(slots=True)  # half the cost of a named tuple
class Step:
    observation: np.ndarray  # the true successor, also when the episode ends here
    reward: float
    terminated: bool
    truncated: bool
    restart: np.ndarray | None = None  # the next episode's first observation
    episode: Episode | None = None
    info: Sequence[float] = ()


class Simulators(Protocol):
    """Several environments stepped together. Actions are in the environment's own terms."""

    spaces: Spaces

    def reset(self) -> Sequence[np.ndarray]: ...

    def step(self, actions: np.ndarray) -> Sequence[Step]: ...

    def state_dict(self) -> Any: ...

    def restore(self, state: Any) -> Sequence[tuple[np.ndarray, bool]]:
        """Each environment's observation, and whether it is the one that was saved."""

    def close(self) -> None: ...


class Recorded(Protocol):
    """What a task knows of its dataset."""

    spaces: Spaces
    transitions: Any
    films: Any
    held_out: Any
    episode_returns: np.ndarray
    fingerprints: tuple[str, ...]

    def normalized_score(self, score: float) -> tuple[str, float] | None: ...


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report a call with the wrong arguments as bad input; other errors keep their traceback."""
    try:
        yield
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise InputError(f"{culprit}: {str(error).split(' was raised from')[0]}") from error


def as_number(value: Any, what: str = "reward") -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(value, list | tuple) and len(value) == 1:
            return as_number(value[0], what)
        raise InputError(
            f"The {what} must be one number, but step() gave {value!r:.80}. Combine its parts in "
            "a wrapper (env.wrappers)."
        ) from error


def success_in(info: dict[str, Any], earlier: float | None) -> float | None:
    """The latest flag that an episode has shown."""
    flag = info.get("is_success", info.get("success"))
    if flag is None or np.isnan(flag := as_number(flag, "success flag")):
        return earlier
    return flag


def learned_statistics(culprit: str) -> InputError:
    return InputError(
        f"{culprit} learns statistics, so training, evaluation and the exported policy would each "
        "see another task. Remove it, and set network.normalize_observations=true; for rewards, "
        "PPO and A2C have reward.normalize."
    )
