"""Checks what `reset` and `step` return, in the calls that a run makes anyway.

Gymnasium's own checkers do not serve: the active one takes steps, and the passive one only warns,
in the same way for float64 in place of float32 as for an image cast to zeros.
"""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector

from refrl.base.errors import InputError
from refrl.envs.interface import as_number, blaming, learned_statistics

WATCHED_CALLS = 1000
RESET = "reset() must return (observation, info)"
STEP = "step() must return (observation, reward, terminated, truncated, info)"
OLD_API = "That is the old Gym API, or another order: update it, or convert it with shimmy."
TRANSFORMING = (
    gymnasium.ObservationWrapper,
    gymnasium.RewardWrapper,
    vector.VectorObservationWrapper,
    vector.VectorRewardWrapper,
)


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | vector.VectorWrapper):
        yield from layers(env.env)


class FirstEpisode:
    """Stands in for one layer's `reset` and `step` until an episode ends. After that it is free."""

    def __init__(self, env: Any) -> None:
        self._env, self._name, self._calls = env, type(env).__name__, 0
        self._reset, self._step, self._statistics = env.reset, env.step, Statistics(env)
        env.reset, env.step = self.reset, self.step

    def reset(self, **arguments: Any) -> Any:
        with blaming(f"{self._name} needs `def reset(self, *, seed=None, options=None)`"):
            result = self._reset(**arguments)
        if not (_has_length(result, 2) and isinstance(result[1], dict | None)):
            raise InputError(f"{self._name}.{RESET}, but returned {kinds(result)}. {OLD_API}")
        self._statistics.refuse_learning()
        return result

    def step(self, action: Any) -> Any:
        result = self._step(action)
        if not _is_a_step(result):
            raise InputError(f"{self._name}.{STEP}, but returned {kinds(result)}. {OLD_API}")
        as_number(result[1])
        self._statistics.refuse_learning()
        self._calls += 1
        if result[2] or result[3] or self._calls == WATCHED_CALLS:
            self._env.reset, self._env.step = self._reset, self._step
        return result


class Statistics:
    """Sees whether a layer's running means move."""

    def __init__(self, env: Any) -> None:
        self._env, self._means = env, _means(env)

    def refuse_learning(self) -> None:
        now = _means(self._env) if self._means else {}
        if not all(np.array_equal(mean, now.get(name, ())) for name, mean in self._means.items()):
            raise learned_statistics(type(self._env).__name__)


def _has_length(result: Any, length: int) -> bool:
    return isinstance(result, tuple | list) and len(result) == length


def _is_a_step(result: Any) -> bool:
    if not (_has_length(result, 5) and isinstance(result[4], dict | None)):
        return False
    reward, *flags = (np.asarray(v.cpu() if hasattr(v, "cpu") else v) for v in result[1:4])
    swapped = reward.dtype == bool and flags[0].dtype.kind == "f"
    return not swapped and all(flag.size == 1 and flag.item() in (0, 1, None) for flag in flags)


def kinds(result: Any) -> str:
    if not isinstance(result, tuple | list):
        return f"only a {type(result).__name__}"
    return f"({', '.join(repr(v) if np.isscalar(v) else type(v).__name__ for v in result)})"


def _means(env: Any) -> dict[str, Any]:
    """Copies of the running means that a layer keeps, as normalising wrappers do."""
    owners = {f"{name}.": part for name, part in vars(env).items() if hasattr(part, "count")}
    if isinstance(env, TRANSFORMING):
        owners[""] = env
    return {
        prefix + name: copy.deepcopy(value)
        for prefix, owner in owners.items()
        for name, value in getattr(owner, "__dict__", {}).items()
        if "mean" in name
        and type(value) is not bool
        and isinstance(value, np.ndarray | int | float)
    }
