"""`refrl.load_policy`: a trained policy that plays one environment, a step at a time."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.export.passes import move_to_device_pass

from refrl.base.errors import InputError, say
from refrl.base.global_rng import forked_randomness
from refrl.base.machine import select_device
from refrl.envs.build import build_single
from refrl.envs.finite import is_finite
from refrl.envs.masks import ActionMask
from refrl.envs.policy_call import Inputs
from refrl.envs.records import MASK, observations_of
from refrl.policy.export import initial_memory, saved_inputs
from refrl.policy.space_json import saved_space
from refrl.tools.stored import open_stored


class TrainedPolicy:
    def __init__(
        self, module: nn.Module, description: dict[str, Any], device: torch.device
    ) -> None:
        self._task = description["env"]
        if (space := saved_space(description["input"])) is None:
            with forked_randomness(), closing(self.make_env()) as env:
                space = env.observation_space
        self._mask = None
        if MASK in saved_inputs(description):
            counts = np.subtract(description["output"]["high"], description["output"]["low"]) + 1
            self._mask = ActionMask(str(self._task["action_mask"]), counts)
        stack, size = description["frame_stack"]["frames"], self._mask.size if self._mask else 0
        self._observations = observations_of(space, stack, mask_size=size)
        self._inputs = Inputs(module, self._observations, 1, initial_memory(module), True)
        self._act = self._inputs.bind(device)
        self._stacked: np.ndarray | None = None

    def make_env(self, render: bool = False) -> gymnasium.Env:
        """The task that it was trained on, with its wrappers and preprocessing."""
        if self._task["name"] is None:
            raise InputError("This policy was trained without a simulator.")
        return build_single(self._task, render)

    def reset(self) -> None:
        """The next observation is the first of an episode."""
        self._stacked = None

    @torch.no_grad()
    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        observations, earlier = self._observations, self._stacked
        try:
            frame = observations.encode(observation)
        except InputError as error:
            raise InputError(
                "The policy takes one observation, as the environment gives it, and this is not "
                f"one: {error.__cause__}."
            ) from None
        if not is_finite(frame):
            raise InputError("The observation is not finite.")
        if self._mask:
            frame[MASK] = self._mask.checked(_given_mask(self._mask.name, observation, action_mask))
        elif action_mask is not None:
            raise InputError(
                "This policy was trained without env.action_mask, and would ignore it."
            )
        self._stacked = (
            observations.begin(frame) if earlier is None else observations.push(earlier, frame)
        )
        self._inputs.frames[0], self._inputs.is_init[0] = self._stacked, earlier is None
        return self._act()["action"].copy()[0]


def _given_mask(name: str, observation: Any, action_mask: Any) -> Any:
    if action_mask is not None:
        return action_mask
    if isinstance(observation, Mapping) and name in observation:
        return observation[name]
    raise InputError(
        f"This policy was trained with env.action_mask={name}. Call it as "
        "policy(observation, action_mask=mask)."
    )


def load_policy(run: str | PathLike[str], best: bool = False, device: str = "cpu") -> TrainedPolicy:
    """The last or the best policy of a run folder, or that of one of its checkpoints."""
    program, description = open_stored(Path(run).expanduser(), best)
    if (place := select_device(str(device))).type != "cpu":
        program = move_to_device_pass(program, place)
    if description["env"].get("wrappers"):
        say("This policy was trained through env.wrappers. Its make_env() applies them.")
    return TrainedPolicy(program.module(), description, place)
