"""`env=reach`: a small task in Gymnasium's goal convention, which chance never solves."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SPEED, TOLERANCE, STEPS = 0.2, 0.2, 50


class Reach(gymnasium.Env):
    """Steer a point to a goal. Each step away from it costs 1; reaching it ends the episode."""

    max_episode_steps = STEPS

    def __init__(self, dimensions: int = 6) -> None:
        self.action_space = place = spaces.Box(-1, 1, (dimensions,))
        self.observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
        self._shape = (2, dimensions)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return np.where(
            np.linalg.norm(achieved_goal - desired_goal, axis=-1) < TOLERANCE, 0.0, -1.0
        )

    def _observe(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self._point, "desired_goal": self._goal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._point, self._goal = self.np_random.uniform(-1, 1, self._shape).astype(np.float32)
        self._time = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self._point, self._time = (self._point + SPEED * action).clip(-1, 1), self._time + 1
        reward = float(self.compute_reward(self._point, self._goal, {}))
        return (
            self._observe(),
            reward,
            reward == 0,
            self._time == STEPS,
            {"is_success": reward == 0},
        )
