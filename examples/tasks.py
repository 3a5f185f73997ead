"""Small tasks that each need one thing of an agent. docs/tasks.md trains on them."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class NoVelocity(gymnasium.ObservationWrapper):
    """CartPole's position and angle alone, so that the agent must remember."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class Corridor(gymnasium.Env):
    """Remember one of four cues through a corridor, and name it at the end, for a reward of 1.

    On the way, only the mask tells the one safe action of four; any other ends the episode.
    """

    observation_space = spaces.Box(0, 1, (5,))
    action_space = spaces.Discrete(4)

    def __init__(self, length: int = 6) -> None:
        self.length = length

    def action_masks(self) -> np.ndarray:
        return np.ones(4, bool) if self.time >= self.length else np.arange(4) == self.safe

    def _observe(self) -> np.ndarray:
        self.safe = self.np_random.integers(4)
        cue = (np.arange(4) == self.cue) & (self.time == 0)
        return np.append(cue, self.time == self.length).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.time, self.cue = 0, self.np_random.integers(4)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        is_last, is_safe = self.time == self.length, self.action_masks()[action]
        reward = float(is_last and action == self.cue)
        self.time += 1
        return self._observe(), reward, is_last or not is_safe, False, {}


class Signpost(gymnasium.Env):
    """A camera sees a square on the left or the right, and a sensor says whether to believe it.

    Each of five steps pays 0.2 for the true side; a continuous action aims at -0.5 or 0.5. With
    `hide=camera` or `hide=sensor`, no policy gets more than 0.5 on average.
    """

    PARTS: ClassVar[dict[str, spaces.Space]] = {
        "camera": spaces.Box(0, 255, (16, 16, 3), np.uint8),
        "sensor": spaces.Box(-1, 1, (1,)),
    }

    def __init__(self, continuous: bool = False, hide: str | None = None) -> None:
        self.observation_space, self.hide, self.continuous = (
            spaces.Dict(self.PARTS),
            hide,
            continuous,
        )
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def _observe(self) -> dict[str, np.ndarray]:
        shown, honest, row, column = self.np_random.integers([2, 2, 13, 5])
        self.is_right = shown == honest
        camera = self.np_random.integers(64, size=(16, 16, 3), dtype=np.uint8)
        if self.hide != "camera":
            camera[row : row + 4, 8 * shown + column :][:, :4] = 255
        sensor = 0 if self.hide == "sensor" else 2 * honest - 1
        return {"camera": camera, "sensor": np.array([sensor], np.float32)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.time += 1
        aim = action.item() + 0.5 if self.continuous else action.item()
        reward = 0.2 * (1 - abs(aim - self.is_right))
        return self._observe(), float(reward), self.time == 5, False, {}
