"""A task of the DeepMind Control Suite as a Gymnasium environment."""

import re
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from refrl.base.errors import InputError, import_extra, nearest


class DeepMindControl(gymnasium.Env):
    render_mode = "rgb_array"

    def __init__(self, name: str, task_kwargs: dict[str, Any]) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the display, which training does not need
            suite = import_extra("dm_control.suite", "dmcontrol", "env.library=dm_control")
            domain, task = [*re.split("[-/:]", name, maxsplit=1), ""][:2]
            if (domain, task) not in suite.ALL_TASKS:
                hint = nearest(name, map("-".join, suite.ALL_TASKS))
                raise InputError(
                    f"env.name={name} is not a dm_control task, such as cheetah-run.{hint}"
                )
            self._env = suite.load(domain, task, task_kwargs=task_kwargs)
        bounds, fields = self._env.action_spec(), self._env.observation_spec()
        self.action_space = Box(bounds.minimum, bounds.maximum, bounds.shape, np.float64)
        self.observation_space = Dict(
            {key: Box(-np.inf, np.inf, spec.shape, np.float64) for key, spec in fields.items()}
        )
        fps = round(1 / self._env.control_timestep())
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:
            self._env.task.random.seed(seed)
        return self._env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        step = self._env.step(action)
        terminated = step.last() and step.discount == 0  # at a time limit the discount stays 1
        return step.observation, step.reward, terminated, step.last() and not terminated, {}

    def render(self) -> Any:
        return self._env.physics.render(camera_id=0)

    def close(self) -> None:
        self._env.close()
