"""Atari through ale-py's native vector environment, preprocessed as in Mnih et al. (2015)."""

from typing import Any

import gymnasium
import numpy as np

from refrl.base.errors import InputError, import_extra, nearest
from refrl.base.seeds import derive_seed
from refrl.envs.interface import Episode, Settings, Step, blaming
from refrl.envs.observations import Observations
from refrl.envs.spaces import Actions, Spaces

FRAME_SKIP = 4
MAX_STEPS = 27_000  # 108,000 emulator frames: half an hour of play


def _native(settings: Settings, num_envs: int, threads: int) -> Any:
    name = settings["name"]
    vector_env = import_extra("ale_py.vector_env", "atari", "Atari")
    games = {key: spec for key, spec in gymnasium.registry.items() if "game" in spec.kwargs}
    if name not in games:
        raise InputError(f"env.name={name} is not an Atari game.{nearest(name, games)}")
    if settings.get("info_keys"):
        raise InputError("env.info_keys: the native Atari environment passes on no info.")
    if settings["wrappers"]:
        raise InputError("env.wrappers do not apply to Atari, which steps in C++. See env.kwargs.")
    kwargs = {"frameskip": FRAME_SKIP, "num_threads": threads, **settings["kwargs"]}
    steps = settings["max_episode_steps"] or MAX_STEPS
    with blaming(f"env.kwargs={settings['kwargs']} does not suit {name}"):
        native = vector_env.AtariVectorEnv(
            games[name].kwargs["game"],
            num_envs,
            max_num_frames_per_episode=steps * kwargs["frameskip"],
            autoreset_mode="SameStep",
            stack_num=1,  # stacked by refrl, by the same rule as for any other task
            reward_clipping=False,  # clipped after the score has been counted
            **kwargs,
        )
    if len(native.single_observation_space.shape) != 3:
        raise InputError("env.kwargs.grayscale=false is not supported.")
    return native


class AtariGame(gymnasium.Env):
    """One whole game with its true score: what evaluation plays."""

    render_mode = "rgb_array"

    def __init__(self, settings: Settings) -> None:
        self._native = _native(settings, 1, 1)
        self.observation_space = self._native.single_observation_space
        self.action_space = self._native.single_action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}
        self.max_episode_steps = settings["max_episode_steps"] or MAX_STEPS

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._frame = self._native.reset(seed=None if seed is None else seed % 2**31)[0][0]
        return self._frame, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        frames, rewards, terminated, truncated, info = self._native.step(np.array([action]))
        self._frame = info["final_obs"][0] if terminated[0] or truncated[0] else frames[0]
        return self._frame, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {}

    def render(self) -> Any:
        return np.stack([self._frame[0]] * 3, -1)

    def close(self) -> None:
        self._native.close()


class AtariGames:
    """What training plays: rewards are clipped, and a lost life ends the learner's episode."""

    def __init__(self, settings: Settings, seed: int, threads: int) -> None:
        self._count, self._seed, self._resets = settings["num_envs"], seed, 0
        self._native = _native(settings, self._count, max(threads, settings["workers"]))
        self._clip = settings.get("clip_rewards", True)
        self._life_ends = settings.get("terminal_on_life_loss", True)
        observations = Observations(self._native.single_observation_space, settings["frame_stack"])
        self.spaces = Spaces(observations, Actions(self._native.single_action_space))

    def reset(self) -> list[np.ndarray]:
        seeds = [derive_seed(self._seed, "env", i, self._resets) for i in range(self._count)]
        self._resets += 1
        frames, info = self._native.reset(seed=np.array(seeds))
        self._lives = info["lives"].copy()
        self._scores, self._lengths = np.zeros(self._count), np.zeros(self._count, int)
        self._stacks = [self.spaces.observations.begin(frame) for frame in frames.copy()]
        return list(self._stacks)

    def step(self, actions: np.ndarray) -> list[Step]:
        frames, rewards, terminated, truncated, info = self._native.step(actions)
        over = terminated | truncated
        if self._life_ends:
            terminated = terminated | (~over & (info["lives"] < self._lives))
        self._lives = info["lives"].copy()
        self._scores += rewards
        self._lengths += 1
        rewards = np.clip(rewards, -1, 1) if self._clip else rewards
        observations, steps = self.spaces.observations, []
        for i, frame in enumerate(frames.copy()):
            last = info["final_obs"][i].copy() if over[i] else frame
            successor = observations.push(self._stacks[i], last)
            restart = observations.begin(frame) if over[i] or terminated[i] else None
            self._stacks[i] = successor if restart is None else restart
            game = Episode(float(self._scores[i]), int(self._lengths[i])) if over[i] else None
            ends = bool(terminated[i]), bool(truncated[i])
            steps.append(Step(successor, float(rewards[i]), *ends, restart, game))
        self._scores[over], self._lengths[over] = 0, 0
        return steps

    def state_dict(self) -> dict[str, int]:
        return {"resets": self._resets}

    def restore(self, state: dict[str, int]) -> list[tuple[np.ndarray, bool]]:
        """The native environment cannot save its emulators, so new games begin."""
        self._resets = state["resets"]
        return [(observation, False) for observation in self.reset()]

    def close(self) -> None:
        self._native.close()
