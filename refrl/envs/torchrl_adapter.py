"""A user's TorchRL `EnvBase` as a Gymnasium environment."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torchrl import data
from torchrl.envs import EnvBase, ObservationNorm, VecNorm, VecNormV2, step_mdp

from refrl.accelerate.capture.no_waits import replaced
from refrl.base.errors import InputError
from refrl.envs.interface import as_number, learned_statistics

# What TorchRL's transforms and success flags add to the observation spec: not for the policy.
BOOKKEEPING = {"step_count", "is_init", "episode_reward", "is_success"}


def without_init_stats() -> AbstractContextManager[None]:
    """Each copy of the environment would draw rollouts of its own for the statistics."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise learned_statistics("ObservationNorm.init_stats")

    return replaced(ObservationNorm, "init_stats", refuse)


def refuse_statistics(env: EnvBase) -> None:
    for part in env.modules():
        if isinstance(part, VecNorm | VecNormV2) and not getattr(part, "frozen", False):
            raise learned_statistics(type(part).__name__)


def space_of(spec: Any, omit: Sequence[str] = ()) -> spaces.Space:
    if isinstance(spec, data.Composite):
        fields = {key: part for key, part in spec.items() if key not in {*BOOKKEEPING, *omit}}
        return spaces.Dict({key: space_of(part) for key, part in fields.items()})
    shape = tuple(spec.shape)
    if isinstance(spec, data.Binary):
        return spaces.MultiBinary(shape)
    if isinstance(spec, data.MultiCategorical):
        return spaces.MultiDiscrete(spec.nvec.cpu().numpy())
    if type(spec) is data.OneHot or (isinstance(spec, data.Categorical) and shape in ((), (1,))):
        return spaces.Discrete(spec.space.n)
    if isinstance(spec, data.Categorical):
        return spaces.MultiDiscrete(np.full(shape, spec.space.n))
    if isinstance(spec, data.Bounded | data.Unbounded):
        low, high = spec.space.low.cpu().numpy(), spec.space.high.cpu().numpy()
        return spaces.Box(low, high, shape, low.dtype.type)
    raise InputError(f"env.name: the spec {spec} is not supported.")


def fields_of(value: Any, space: spaces.Dict) -> list[str]:
    if missing := [key for key in space if key not in value]:
        raise InputError(
            f"env.name: its observation_spec has the keys {list(space)}, but it returned "
            f"{list(value.keys())}, without {missing[0]}. Use the same names in both."
        )
    return list(space)


def _read(value: Any, spec: Any, space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _read(value[key], spec[key], space[key]) for key in fields_of(value, space)}
    if isinstance(space, spaces.Discrete):
        return int(value.int().argmax() if isinstance(spec, data.OneHot) else value)
    return value.detach().cpu().numpy()


class FromTorchRL(gymnasium.Env):
    def __init__(self, env: EnvBase, info_keys: Sequence[str] = ()) -> None:
        if len(env.action_keys) != 1:
            raise InputError("env.name: a TorchRL environment must have one action key.")
        refuse_statistics(env)
        self._env, self._random_state = env, torch.get_rng_state()
        self._info_keys = ("is_success", "success", *info_keys)
        self._fields = cast(spaces.Dict, space_of(env.observation_spec, info_keys))
        self._only = next(iter(self._fields)) if len(self._fields) == 1 else None
        self.observation_space = self._fields[self._only] if self._only else self._fields
        self.action_space = space_of(env.action_spec)

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """TorchRL environments seed and draw from torch's global generator, as the agent does."""
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._random_state)
            yield
            self._random_state = torch.get_rng_state()

    def _observe(self) -> Any:
        fields = _read(self._state, self._env.observation_spec, self._fields)
        return fields[self._only] if self._only else fields

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        with self._own_randomness():
            if seed is not None:
                torch.default_generator.manual_seed(seed)
                self._env.set_seed(seed)
            self._state = self._env.reset()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        spec, action = self._env.action_spec, torch.as_tensor(action)
        if isinstance(spec, data.OneHot):
            action = torch.arange(spec.shape[-1]) == action
        self._state[self._env.action_key] = action.reshape(spec.shape).to(spec.device, spec.dtype)
        with self._own_randomness():
            stepped = self._env.step(self._state)
        result, self._state = stepped["next"], step_mdp(stepped)
        terminated = bool(result["terminated"])
        truncated = bool(result.get("truncated", False)) or (result["done"] and not terminated)
        info = {key: result[key] for key in self._info_keys if key in result}
        reward = as_number(result[self._env.reward_key])
        return self._observe(), reward, terminated, bool(truncated), info

    def close(self) -> None:
        self._env.close(raise_if_closed=False)
