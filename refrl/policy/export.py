"""The trained policy as a file that needs only torch, and the description that goes with it."""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from refrl.base.errors import say
from refrl.base.files import replacing, write_text
from refrl.base.run_folder import FORMAT, read_json
from refrl.envs.observations import Observations
from refrl.envs.policy_call import as_fields, extra_inputs
from refrl.envs.spaces import Spaces
from refrl.policy.space_json import describe_space


class Deployed(nn.Module):
    """Raw observations to actions that the environment accepts: `Actions.decode`, in torch."""

    def __init__(self, policy: nn.Module, spaces: Spaces, device: torch.device) -> None:
        super().__init__()
        self.policy, self._actions = policy, spaces.actions
        self.takes_is_init = bool(extra_inputs(policy, is_init=torch.ones(1)))
        self._channels_last = spaces.observations.channels_last
        self._dtype = torch.from_numpy(np.empty(0, spaces.actions.space.dtype)).dtype
        names = ("scale", "center", "low", "high") if spaces.actions.is_continuous else ("start",)
        for name in names:
            bound = torch.tensor(getattr(spaces.actions, name))
            narrow = device.type == "mps" and bound.is_floating_point()  # it has no float64
            self.register_buffer(name, (bound.float() if narrow else bound).to(device))

    def forward(self, observation: Tensor, is_init: Tensor | None = None) -> Tensor:
        observation = observation.permute(0, 3, 1, 2) if self._channels_last else observation
        extras = {"is_init": is_init} if self.takes_is_init else {}
        action: Any = as_fields(self.policy(observation, **extras))["action"]
        if self._actions.is_continuous:
            action = action * self.scale + self.center
            action = (action.round() if self._actions.rounds else action).clamp(self.low, self.high)
        else:
            action = action + self.start
        return action.to(self._dtype).reshape(-1, *(self._actions.space.shape or ()))


def as_policy_input(observations: Observations, stacked: np.ndarray) -> Tensor:
    """A batch of one, with an image's channels back where the environment has them."""
    batch = torch.from_numpy(stacked)[None]
    return batch.permute(0, 2, 3, 1) if observations.channels_last else batch


def _blank_input(observations: Observations) -> Tensor:
    return as_policy_input(observations, np.zeros(observations.shape, observations.dtype))


def shapes_of(spaces: Spaces) -> dict[str, list[int]]:
    """Of the exported policy's input and output, without the batch dimension."""
    one = _blank_input(spaces.observations)
    return {"input": list(one.shape[1:]), "output": list(spaces.actions.space.shape or ())}


def parts_of(observations: Observations) -> dict[str, int]:
    """The named parts of a vector in their order, with the size of each."""
    return {key[1:]: flatdim(part) for key, part in observations.named.items() if key}


class PolicyFile:
    """Writes `policy.pt2` and `policy.json` from the live policy."""

    def __init__(
        self, policy: nn.Module, spaces: Spaces, task: dict[str, Any], folder: Path
    ) -> None:
        self._policy, self._spaces, self._task, self._folder = policy, spaces, task, folder
        self._program: torch.export.ExportedProgram | None = None

    def save(self, *, retrace: bool = False) -> None:
        """Exporting takes a second, so between the first and the last only weights are renewed."""
        if retrace:
            self._program = None
        self.write("policy.pt2", self._policy.state_dict())

    def write(self, name: str, weights: dict[str, Tensor]) -> None:
        self._program = self._program or self._export()
        for key, value in weights.items():
            self._program.state_dict[f"policy.{key}"].data.copy_(value)
        with replacing(self._folder / name) as file:
            torch.export.save(self._program, file)

    def _meaning(self) -> dict[str, Any]:
        observations = self._spaces.observations
        divisor = observations.divisor(self._task.get("image_max"))
        return {"parts": parts_of(observations), "image_max": divisor}

    def compare_inputs(self, other: Path) -> None:
        """Weights fit by their shapes, whatever their inputs meant in the other run."""
        path = other / "policy.json"
        theirs = {"image_max": 255} | read_json(path)["input"] if path.exists() else {}  # format 1
        for name, ours in self._meaning().items():
            if ours and theirs.get(name) and str(theirs[name]) != str(ours):  # order counts
                say(
                    f"Warning: {other} was trained on inputs with {name} {theirs[name]}, but this "
                    f"task has {ours}. Its weights will misread them until they are trained again."
                )

    def _export(self) -> torch.export.ExportedProgram:
        policy = copy.deepcopy(self._policy).cpu()
        for weight in policy.parameters():  # a channels-last weight would not load again
            weight.data = weight.data.contiguous()
        deployed = Deployed(policy, self._spaces, torch.device("cpu")).eval().requires_grad_(False)
        one = _blank_input(self._spaces.observations)
        example = torch.cat([one, one]).contiguous()
        extras = extra_inputs(policy, is_init=torch.ones(2, 1, dtype=torch.bool))
        sizes = {name: {0: torch.export.Dim.DYNAMIC} for name in ("observation", *extras)}
        program = torch.export.export(deployed, (example,), extras, dynamic_shapes=sizes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names files of the machine that trained
            if node.target is torch.ops.aten._assert_tensor_metadata.default:
                program.graph.erase_node(node)  # it insists on the CPU, also after `.to("cuda")`
        program.graph_module.recompile()
        description = self._describe(example, deployed(example, **extras))
        description["extra_inputs"] = {name: _layout(value) for name, value in extras.items()}
        write_text(self._folder / "policy.json", json.dumps(description, indent=2) + "\n")
        return program

    def _describe(self, observation: Tensor, action: Tensor) -> dict[str, Any]:
        observations, actions = self._spaces.observations, self._spaces.actions
        if actions.is_continuous:
            low, high = actions.low, actions.high
        else:
            low, high = actions.start, actions.start + actions.counts - 1
        order = "an image" if observations.is_image else "as gymnasium.spaces.flatten gives it"
        space = observations.space
        layout = {"space": str(space), "structure": describe_space(space), "order": order}
        return {
            "format": FORMAT,
            "input": _layout(observation) | layout | self._meaning(),
            "frame_stack": {
                "frames": observations.stack,
                "axis": 3 if observations.channels_last else 1,
                "rule": "concatenated, oldest first; after a reset, the first frame is repeated",
            },
            "output": _layout(action) | {"low": _finite(low), "high": _finite(high)},
            "env": self._task,
        }


def _layout(batch: Tensor) -> dict[str, Any]:
    return {"shape": [None, *batch.shape[1:]], "dtype": str(batch.dtype).removeprefix("torch.")}


def _finite(bounds: np.ndarray) -> list[float | None]:
    return [bound if np.isfinite(bound) else None for bound in np.ravel(bounds).tolist()]
