"""One environment that resets itself, keeps score and can return to the middle of an episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refrl.base.seeds import derive_seed
from refrl.envs.build import build_single, spaces_of
from refrl.envs.info import InfoReader
from refrl.envs.interface import Episode, Settings, Step, as_number, success_in
from refrl.envs.records import MASK

MAX_REPLAYED_STEPS = 100_000  # an episode that never ends must not fill the memory with actions


class Simulator:
    """Every episode has a seed of its own, so that seed and actions together restore it."""

    def __init__(self, settings: Settings, seed: int, index: int) -> None:
        self._env = build_single(settings)
        self.spaces = spaces_of(self._env, settings)
        self._observations, self._mask = self.spaces.observations, self.spaces.mask
        self._replayable = MAX_REPLAYED_STEPS if settings["restore"] else 0
        self._seed, self._index, self._episode = seed, index, -1
        self._info = InfoReader(settings, checks=index == 0)

    def reset(self) -> np.ndarray:
        self._episode += 1
        self._score, self._length, self._actions = 0.0, 0, bytearray()
        self._success: float | None = None
        self._sums = dict.fromkeys(self._info.keys, 0.0)
        self._info.checks &= self._episode == 0
        raw, info = self._env.reset(seed=derive_seed(self._seed, "env", self._index, self._episode))
        self._observation = self._observations.begin(self._observations.encode(raw))
        if self._mask:
            self._observation[MASK] = self._mask.read(self._env, raw, info, False)
        return self._observation

    def step(self, action: Any) -> Step:
        if self._length < self._replayable:
            self._actions.extend(action.data)
        raw, reward, terminated, truncated, info = self._env.step(action)
        observation = self._observations.push(self._observation, self._observations.encode(raw))
        if self._mask:
            observation[MASK] = self._mask.read(self._env, raw, info, terminated or truncated)
        reward = as_number(reward)
        self._observation = observation
        self._score += reward
        self._length += 1
        if info:
            self._success = success_in(info, self._success)
        signals: Sequence[float] = ()
        if self._sums:
            signals = self._info.read(info or {}, terminated or truncated)
            for key, value in zip(self._sums, signals, strict=True):
                self._sums[key] += value
        if not (terminated or truncated):
            return Step(observation, reward, False, False, None, None, signals)
        episode = Episode(self._score, self._length, self._success, self._sums)
        ends = bool(terminated), bool(truncated)
        return Step(observation, reward, *ends, self.reset(), episode, signals)

    def state_dict(self) -> dict[str, Any]:
        return {
            "episode": self._episode,
            "length": self._length,
            "actions": bytes(self._actions),
            "observation": self._observation.tobytes(),
        }

    def restore(self, state: dict[str, Any]) -> tuple[np.ndarray, bool]:
        self._episode = state["episode"]
        space = self._env.action_space
        actions = np.frombuffer(state["actions"], space.dtype).reshape(-1, *(space.shape or ()))
        if len(actions) == state["length"] <= self._replayable:
            self._episode -= 1
            self.reset()
            ended = any(self.step(action).restart is not None for action in actions.copy())
            if not ended and self._observation.tobytes() == state["observation"]:
                return self._observation, True
        return self.reset(), False

    def call(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        """The result for each tuple of arguments, or None if the task has no such method."""
        try:
            function = self._env.get_wrapper_attr(method)
        except AttributeError:
            return None
        try:
            return [function(*arguments) for arguments in calls]
        except NotImplementedError:  # as gymnasium-robotics' base class has it
            return None

    def close(self) -> None:
        self._env.close()


class InProcess:
    """Simulators stepped one after the other."""

    def __init__(self, settings: Settings, seed: int, indices: Sequence[int]) -> None:
        self._simulators = [Simulator(settings, seed, index) for index in indices]
        self.spaces = self._simulators[0].spaces

    def reset(self) -> list[np.ndarray]:
        return [simulator.reset() for simulator in self._simulators]

    def step(self, actions: np.ndarray) -> list[Step]:
        return list(map(Simulator.step, self._simulators, actions))

    def state_dict(self) -> list[dict[str, Any]]:
        return [simulator.state_dict() for simulator in self._simulators]

    def restore(self, state: list[dict[str, Any]]) -> list[tuple[np.ndarray, bool]]:
        return [each.restore(saved) for each, saved in zip(self._simulators, state, strict=True)]

    def call(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        return self._simulators[0].call(method, calls)

    def close(self) -> None:
        for simulator in self._simulators:
            simulator.close()
