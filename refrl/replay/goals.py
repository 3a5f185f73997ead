"""Gymnasium's goal convention, for hindsight: where the goals are, and what the task pays."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor

from refrl.base.errors import InputError, say
from refrl.envs.env import Env
from refrl.envs.observations import is_image
from refrl.replay.episodes import EpisodeHold

KEYS = ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Goals:
    """Observations are rows of a batch. A goal is flat, as it is inside an observation."""

    def __init__(self, env: Env) -> None:
        observations, self._env, self._hold = env.spaces.observations, env, EpisodeHold()
        parts = {key[1:]: part for key, part in observations.parts.items()}
        if not all(key in parts and not is_image(parts[key]) for key in KEYS):
            raise InputError(
                f"Hindsight needs a Dict observation with the vectors {ACHIEVED} and {DESIRED}, "
                f"but {env.name} has {observations.space!s:.300}. Try sac."
            )
        self._spaces, self._stack = [parts[key] for key in KEYS], observations.stack
        sizes = {key: spaces.flatdim(part) for key, part in parts.items()}
        if sizes[ACHIEVED] != sizes[DESIRED]:
            raise InputError(
                f"{ACHIEVED} and {DESIRED} must be of one size, but are {self._spaces}."
            )
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self._slices = {key: slice(starts[key], starts[key] + sizes[key]) for key in KEYS}
        if self._call("compute_reward", []) is None:
            raise InputError(
                f"Hindsight needs compute_reward(achieved_goal, desired_goal, info) of {env.name}."
            )
        self._warned: set[str] = set()
        self._goal_ends_episode: bool | None = None  # as far as real episodes have shown

    def _call(self, method: str, calls: list[tuple[Any, ...]]) -> list[Any] | None:
        simulators: Any = self._env.simulators
        return simulators and simulators.call(method, calls)

    def _frames(self, observation: Any, key: str) -> Tensor:
        """A view: [rows, stacked frames, goal]."""
        if isinstance(observation, Tensor):
            return observation.unflatten(-1, (self._stack, -1))[..., self._slices[key]]
        return observation[key].unflatten(-1, (self._stack, -1))

    def achieved(self, observation: Any) -> Tensor:
        return self._frames(observation, ACHIEVED)[:, -1]

    def replace(self, observation: Any, goal: Tensor) -> Any:
        """A copy with another desired goal."""
        observation = observation.clone()
        self._frames(observation, DESIRED)[:] = goal[:, None]
        return observation

    def _ask(self, method: str, rows: TensorDict, achieved: Tensor, goal: Tensor) -> Any:
        """One call for each row: many a task's method would get a batch wrong in silence."""
        info = {key: value[:, 0].tolist() for key, value in rows["next"].get("info", {}).items()}
        pairs = zip(achieved.numpy().copy(), goal.numpy().copy(), strict=True)
        calls = [
            (*map(spaces.unflatten, self._spaces, pair), {key: info[key][row] for key in info})
            for row, pair in enumerate(pairs)
        ]
        try:
            answers = self._call(method, calls)
        except KeyError as error:
            raise InputError(
                f"{method} misses the key {error}. Its info holds only what env.info_keys names."
            ) from error
        if answers is None:
            return None
        return torch.tensor([np.asarray(answer, np.float32).item() for answer in answers])[:, None]

    def _reward(self, rows: TensorDict, goal: Tensor) -> Tensor:
        return self._ask("compute_reward", rows, self.achieved(rows["next", "observation"]), goal)

    def _reached(self, rows: TensorDict, goal: Tensor, reward: Tensor) -> Tensor:
        """Whether a step is paid as much as for being right on its goal."""
        return reward >= self._ask("compute_reward", rows, goal, goal)

    def _desired(self, rows: TensorDict) -> Tensor:
        return self._frames(rows["observation"], DESIRED)[:, -1]

    def _ends(self, rows: TensorDict, goal: Tensor) -> Tensor | None:
        return self._ask(
            "compute_terminated", rows, self.achieved(rows["next", "observation"]), goal
        )

    def _warn(self, cause: str, detail: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            say(f"Warning: {cause}: {detail}")

    def episodes(self, steps: TensorDict) -> list[TensorDict]:
        """Those that a collected batch completes, each [time] and on the CPU."""
        episodes = self._hold.release(steps)
        for episode in episodes:
            goal = self._desired(episode)
            reward = self._reward(episode, goal)
            reached = self._reached(episode, goal, reward)
            if reached.any() and self._goal_ends_episode is not False:
                self._goal_ends_episode = bool(episode["next", "terminated"][reached].all())
            differs = ~reward.isclose(episode["next", "reward"], atol=1e-4)
            if differs.any():
                self._warn(
                    "step() and compute_reward disagree, and so do real and relabelled steps",
                    f"it paid {episode['next', 'reward'][differs][0]:g} where compute_reward gives "
                    f"{reward[differs][0]:g}. Does a wrapper or a bonus change the reward?",
                )
            is_dense, last = len(reward.unique()) > 2, episode[-1:]
            if is_dense and last["next", "terminated"] and self._ends(last, goal[-1:]) is None:
                self._warn(
                    "rewards are dense, so they do not tell whether a goal ends the episode",
                    "if it does, define compute_terminated, or relabelled steps will end wrongly.",
                )
        return episodes

    def outcome(self, rows: TensorDict, goal: Tensor) -> tuple[Tensor, Tensor]:
        """The reward and `terminated` that real steps would have had with this goal."""
        reward, real = self._reward(rows, goal), self._desired(rows)
        terminated = rows["next", "terminated"]
        ended: Any
        if (ends := self._ends(rows, goal)) is not None:
            ended = self._ends(rows, real)
        elif self._goal_ends_episode:
            ends = self._reached(rows, goal, reward)
            ended = self._reached(rows, real, self._reward(rows, real))
        else:
            return reward, terminated
        return reward, ends.bool() | (terminated & ~ended.bool())  # a crash stays a crash

    def state_dict(self) -> dict[str, Any]:
        return {"held": self._hold.state_dict(), "goal_ends_episode": self._goal_ends_episode}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._hold.load_state_dict(state["held"])
        self._goal_ends_episode = state["goal_ends_episode"]
