"""A Gymnasium `VectorEnv` in any of its three autoreset modes, envpool's among them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from refrl.base.errors import InputError, say
from refrl.base.transfer import Fields
from refrl.envs.batched.reading import Reader, choose
from refrl.envs.checks import OLD_API, RESET, STEP, WATCHED_CALLS, Statistics, kinds, layers
from refrl.envs.interface import Settings, blaming
from refrl.envs.spaces import make_spaces

NO_LAST_OBSERVATION = (
    "env.name: a simulator that resets in the same step must give the ended episode's last "
    "observation as info['final_obs'], or a time-out would bootstrap from the next episode."
)


def _mode_of(env: Any) -> AutoresetMode:
    # The attribute first: Gymnasium's own share one `metadata` among all of a task's instances.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise InputError(
            f"env.name: {type(env.unwrapped).__name__} must say when it resets a copy, with "
            "metadata['autoreset_mode'] = gymnasium.vector.AutoresetMode.NEXT_STEP, SAME_STEP or "
            "DISABLED."
        ) from None


class Vector:
    """`rebuild` makes the simulator anew from a seed, if that is how it is seeded."""

    def __init__(self, env: Any, settings: Settings, rebuild: Callable[[int], Any] | None) -> None:
        self.env, self._rebuild, self._mode = env, rebuild, _mode_of(env)
        self._has_singles = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if self._mode is AutoresetMode.NEXT_STEP and self._has_singles and env is env.unwrapped:
            self._mode = AutoresetMode.DISABLED  # these can reset a few copies before their turn
        self.lags = self._mode is AutoresetMode.NEXT_STEP
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if getattr(env, name, None) is None:
                raise InputError(f"env.name={settings['name']} must declare its {name}.")
        self.spaces = make_spaces(env.single_observation_space, env.single_action_space, settings)
        self.reader = Reader(self.spaces, env.num_envs, settings)
        self.limit = getattr(env.spec, "max_episode_steps", None)
        self._statistics = [Statistics(layer) for layer in layers(env)]
        self._settings, self._steps, self._restarted = settings, 0, False

    def reset(self, seed: int) -> Fields:
        if self._rebuild and self._settings["batched"] != "once":
            self.env.close()
            self.env = self._rebuild(seed)
        observation, info = self._reset(seed=None if self._rebuild else seed)
        self.reader.locate(observation)
        self.reader.require_mask(observation, info, self._ask)
        is_asked = self.spaces.mask and self.reader.found_mask(observation, info, None) is None
        if is_asked and self._mode is AutoresetMode.SAME_STEP and not self._steps:
            say(
                "Warning: after a reset in the same step, a method cannot give the last mask, so a "
                "time-out bootstraps over all actions. Put it in info and info['final_info']."
            )
        return self.reader.frame(observation, info, self._ask)

    def _reset(self, **arguments: Any) -> tuple[Any, Any]:
        name = type(self.env).__name__
        with blaming(f"{name} needs `def reset(self, *, seed=None, options=None)`"):
            result = self.env.reset(**arguments)
        if not _ends_with_info(result, 2):
            raise InputError(f"{name}.{RESET}, but returned {kinds(result)}. {OLD_API}")
        return result[0], result[1] or {}

    def step(self, action: Tensor) -> tuple[Fields, Fields, Fields | None]:
        """The true successors, the outcome, and the first frames of any episodes that follow."""
        reader = self.reader
        result = self.env.step(action if reader.gives_tensors else action.numpy())
        if not _ends_with_info(result, 5):
            name = type(self.env).__name__
            raise InputError(f"{name}.{STEP}, but returned {kinds(result)}. {OLD_API}")
        self._steps += 1
        for statistics in self._statistics if self._steps <= WATCHED_CALLS else ():
            statistics.refuse_learning()
        observation, info = result[0], result[4] or {}
        frame = reader.frame(observation, info, self._ask)
        outcome = reader.outcome(*result[1:4]) | reader.signals(info)
        final = info.get("final_obs", info.get("final_observation"))
        if final is not None and self._mode is not AutoresetMode.SAME_STEP:
            raise InputError(
                "env.name: the simulator gives info['final_obs'], so it resets in the same step. "
                "Declare that: metadata['autoreset_mode'] = AutoresetMode.SAME_STEP."
            )
        if self.lags:
            return frame, outcome, None
        done = outcome["terminated"] | outcome["truncated"]
        if done.is_cpu and not done.any():
            return frame, outcome, None
        if self._mode is AutoresetMode.DISABLED:
            return frame, outcome, self._restart(done, frame)
        if final is None:
            reader.faults.require(~done, InputError, NO_LAST_OBSERVATION)
            return frame, outcome, frame
        last_info = info.get("final_info")
        if last_info is not None and not isinstance(last_info, Mapping):
            raise InputError("env.name: info['final_info'] must be a dict of arrays, like info.")
        last = reader.frame(self._merged(done, final, observation), last_info or {}, None)
        if last_info is not None:  # `info` may then be the reset's, where an episode has ended
            last_info = last_info if self._has_singles else {**info, **last_info}
            ending, unknown = (
                reader.signals(last_info),
                torch.full_like(done, math.nan, dtype=torch.float32),
            )
            for key in (ending | outcome).keys() - {"reward", "terminated", "truncated"}:
                outcome[key] = choose(done, ending.get(key, unknown), outcome.get(key, unknown))
        return {key: choose(done, last[key], frame[key]) for key in frame}, outcome, frame

    def _merged(self, done: Tensor, final: Any, observation: Any) -> Any:
        """`final` is laid out like the observation, or holds an object for each ended copy."""
        if isinstance(final, np.ndarray) and final.dtype == object:
            final = final[done.numpy(force=True)].tolist()
        if isinstance(observation, Mapping | tuple):
            keys = observation if isinstance(observation, Mapping) else range(len(observation))
            return {
                key: self._merged(
                    done,
                    [each[key] for each in final] if isinstance(final, list) else final[key],
                    observation[key],
                )
                for key in keys
            }
        shape = tuple(np.shape(observation)[1:])
        merged = self.reader.tensor(observation, shape, "the observation")
        if not isinstance(final, list):
            if _address(final) == _address(observation):
                self.reader.faults.require(
                    ~done, InputError, f"{NO_LAST_OBSERVATION} Copy it first."
                )
            return choose(done, self.reader.tensor(final, shape, "info['final_obs']"), merged)
        if final:
            rows = (
                torch.stack(final)
                if isinstance(final[0], Tensor)
                else torch.tensor(np.array(final))
            )
            merged[done] = rows.to(merged).reshape(len(rows), *shape)
        return merged

    def _restart(self, done: Tensor, frame: Fields) -> Fields:
        """On a GPU this is called in every step: to see that nothing has ended would be a wait."""
        mask = done.clone() if self.reader.gives_tensors else done.numpy().copy()
        first = self.reader.frame(*self._reset(options={"reset_mask": mask}), self._ask)
        if not self._restarted and not done.all():
            self._restarted, key = True, next(iter(frame))
            if not choose(done, frame[key], first[key]).equal(frame[key]):
                say(
                    "Warning: reset(options={'reset_mask': ...}) changed the observations of other "
                    "copies too. If it reset them, their episodes are cut without a sign."
                )
        return first

    def _ask(self, name: str) -> Any:
        """An attribute, or a method's result."""
        if self._has_singles:
            try:
                return [np.hstack(each) for each in self.env.unwrapped.call(name)]
            except AttributeError:
                return None
        found = self._attribute(name)
        return found() if callable(found) else found

    def _attribute(self, name: str) -> Any:
        return next((getattr(each, name) for each in layers(self.env) if hasattr(each, name)), None)

    def call(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        function, inner = self._attribute(method), self.env.unwrapped
        if function is None and isinstance(inner, SyncVectorEnv):
            first = inner.envs[0]
            function = first.get_wrapper_attr(method) if first.has_wrapper_attr(method) else None
        return function and [function(*arguments) for arguments in calls]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.env.metadata

    def render(self) -> Any:
        """The first copy."""
        frames = self.env.render()
        frames = frames.numpy(force=True) if isinstance(frames, Tensor) else frames
        return frames if frames is None or getattr(frames, "ndim", 0) == 3 else frames[0]

    def close(self) -> None:
        self.env.close()


def _address(array: Any) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.data_ptr() if isinstance(array, Tensor) else id(array)


def _ends_with_info(result: Any, length: int) -> bool:
    fits = isinstance(result, tuple | list) and len(result) == length
    return fits and isinstance(result[-1], Mapping | None)
