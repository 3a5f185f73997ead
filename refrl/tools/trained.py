"""`refrl.load_policy`: a trained policy that plays one environment, a step at a time."""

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
from refrl.envs.observations import Observations
from refrl.policy.export import as_policy_input
from refrl.policy.space_json import saved_space
from refrl.tools.stored import open_stored


class TrainedPolicy:
    def __init__(
        self, module: nn.Module, description: dict[str, Any], device: torch.device
    ) -> None:
        self._module, self._device, self._task = module, device, description["env"]
        self._takes_is_init = "is_init" in description.get("extra_inputs", {})
        if (space := saved_space(description["input"])) is None:
            with forked_randomness(), closing(self.make_env()) as env:
                space = env.observation_space
        self._observations = Observations(space, description["frame_stack"]["frames"])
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
    def __call__(self, observation: Any) -> Any:
        observations, earlier = self._observations, self._stacked
        try:
            frame = observations.encode(observation)
        except InputError as error:
            raise InputError(
                "The policy takes one observation, as the environment gives it, and this is not "
                f"one: {error.__cause__}."
            ) from None
        if not np.isfinite(frame).all():
            raise InputError("The observation is not finite.")
        is_init = earlier is None
        self._stacked = (
            observations.begin(frame) if earlier is None else observations.push(earlier, frame)
        )
        batch = as_policy_input(observations, self._stacked).contiguous().to(self._device)
        extras = {"is_init": batch.new_full((1, 1), is_init).bool()} if self._takes_is_init else {}
        return self._module(batch, **extras).numpy(force=True)[0]


def load_policy(run: str | PathLike[str], best: bool = False, device: str = "cpu") -> TrainedPolicy:
    """The last or the best policy of a run folder, or that of one of its checkpoints."""
    program, description = open_stored(Path(run).expanduser(), best)
    if (place := select_device(str(device))).type != "cpu":
        program = move_to_device_pass(program, place)
    if description["env"].get("wrappers"):
        say("This policy was trained through env.wrappers. Its make_env() applies them.")
    return TrainedPolicy(program.module(), description, place)
