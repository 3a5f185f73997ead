"""The trained policy as a file that needs only torch, and the description that goes with it."""

import copy
import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from refrl.base.errors import say
from refrl.base.files import replacing, write_text
from refrl.base.run_folder import FORMAT, read_json
from refrl.envs.decoder import Decoder
from refrl.envs.observations import Observations
from refrl.envs.policy_call import Inputs, as_fields, extra_inputs, taking_extras
from refrl.envs.records import MASK, Records, field_of
from refrl.envs.spaces import Spaces
from refrl.policy.space_json import describe_space
from refrl.utils.batches import as_batch


def initial_memory(policy: Any) -> Tensor | None:
    return getattr(inspect.unwrap(policy), "initial_memory", None)


class Deployed(Decoder):
    """Raw observations to actions that the environment accepts."""

    def __init__(self, policy: nn.Module, spaces: Spaces, device: torch.device) -> None:
        super().__init__(spaces.actions, device)
        self.policy = policy
        memory = initial_memory(policy)
        self._extras = [*extra_inputs(policy, is_init=True, action_mask=spaces.mask, memory=memory)]
        self.register_buffer("initial_memory", None if memory is None else memory.detach().clone())
        images = spaces.observations.images
        self._channels_last = [key for key, image in images.items() if image.channels_last]

    def _channels_first(self, key: Any, part: Tensor) -> Tensor:
        return part.permute(0, 3, 1, 2) if key in self._channels_last else part

    def forward(
        self,
        observation: Any,
        is_init: Tensor | None = None,
        action_mask: Tensor | None = None,
        memory: Tensor | None = None,
    ) -> Any:
        if isinstance(observation, dict):
            parts = {k: self._channels_first(("observation", k), v) for k, v in observation.items()}
            observation = as_batch(parts, next(iter(parts.values())).shape[:1])
        else:
            observation = self._channels_first("observation", observation)
        action_mask = None if action_mask is None else action_mask != 0
        given = {"is_init": is_init, "action_mask": action_mask, "memory": memory}
        extras = {name: given[name] for name in self._extras}
        fields = as_fields(taking_extras(self.policy)(observation, **extras))
        action = self.decode(fields["action"])
        return action if memory is None else (action, fields["memory"])


def shapes_of(spaces: Spaces) -> dict[str, list[int]]:
    """Of the exported policy's inputs and output, without the batch dimension."""
    shapes = {}
    for key, part in spaces.observations.arrays.items():
        shape = [*part.shape[1:], part.shape[0]] if part.channels_last else [*part.shape]
        shapes[field_of(key)] = shape
    shapes |= {MASK: [spaces.mask.size]} if spaces.mask else {}
    return shapes | {"output": list(spaces.actions.space.shape or ())}


def saved_inputs(description: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The shape and dtype of each input in `policy.json`, named as in an ONNX file."""
    given = description["input"]
    parts = {f"observation/{name}": layout for name, layout in given.get("keys", {}).items()}
    return (parts or {"observation": given}) | description.get("extra_inputs", {})


def parts_of(observations: Observations | Records) -> dict[str, int]:
    """The named parts of a vector in their order, with the size of each."""
    named = observations.named if "observation" in observations.arrays else {}
    return {key[1:]: flatdim(part) for key, part in named.items() if key}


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
        divisors = {
            key: image.divisor(self._task.get("image_max"))
            for key, image in observations.images.items()
        }
        divisor = divisors.get("observation") or {k[1]: v for k, v in divisors.items() if v} or None
        return {"parts": parts_of(observations), "image_max": divisor}

    def compare_with(self, other: Path) -> None:
        """Weights fit by their shapes, whatever their inputs and actions meant in the other run."""
        if not (path := other / "policy.json").exists():
            return
        saved = read_json(path)
        theirs = {"image_max": 255} | saved["input"]  # format 1
        for name, ours in self._meaning().items():
            if ours and theirs.get(name) and str(theirs[name]) != str(ours):  # order counts
                say(
                    f"Warning: {other} was trained on inputs with {name} {theirs[name]}, but this "
                    f"task has {ours}. Its weights will misread them until they are trained again."
                )
        was, now = saved["output"], self._bounds()
        if self._spaces.actions.is_continuous and any(was[end] != now[end] for end in now):
            say(
                f"Warning: {other} acted from {was['low']} to {was['high']}, but this task's "
                f"bounds are {now['low']} to {now['high']}. The same weights give other actions."
            )

    def _bounds(self) -> dict[str, list[float | None]]:
        actions = self._spaces.actions
        if actions.is_continuous:
            return {"low": _finite(actions.low), "high": _finite(actions.high)}
        return {"low": _finite(actions.start), "high": _finite(actions.start + actions.counts - 1)}

    def _export(self) -> torch.export.ExportedProgram:
        policy = copy.deepcopy(self._policy).cpu()
        for weight in policy.parameters():  # a channels-last weight would not load again
            weight.data = weight.data.contiguous()
        deployed = Deployed(policy, self._spaces, torch.device("cpu")).eval().requires_grad_(False)
        inputs = Inputs(policy, self._spaces.observations, 2, initial_memory(policy), deployed=True)
        example, extras = inputs.arguments(inputs.fields())
        given = {"observation": example, **extras}
        sizes = tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, given)
        program = torch.export.export(deployed, (example,), extras, dynamic_shapes=sizes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names files of the machine that trained
            if node.target is torch.ops.aten._assert_tensor_metadata.default:
                program.graph.erase_node(node)  # it insists on the CPU, also after `.to("cuda")`
        program.graph_module.recompile()
        output = deployed(example, **extras)
        description = self._describe(example, output[0] if "memory" in extras else output)
        description["extra_inputs"] = {name: _layout(value) for name, value in extras.items()}
        if "memory" in extras:
            description["extra_inputs"]["memory"]["initial"] = extras["memory"][0].tolist()
        write_text(self._folder / "policy.json", json.dumps(description, indent=2) + "\n")
        return program

    def _describe(self, observation: Any, action: Tensor) -> dict[str, Any]:
        observations = self._spaces.observations
        order = "an image" if observations.images else "as gymnasium.spaces.flatten gives it"
        axes = {key: 3 if part.channels_last else 1 for key, part in observations.arrays.items()}
        if isinstance(observation, dict):
            order = "a dict; what is no image is as gymnasium.spaces.flatten gives it"
            given = {"keys": {name: _layout(part) for name, part in observation.items()}}
        else:
            given = _layout(observation)
        space = observations.space
        layout = {"space": str(space), "structure": describe_space(space), "order": order}
        return {
            "format": FORMAT,
            "input": given | layout | self._meaning(),
            "frame_stack": {
                "frames": observations.stack,
                "axis": axes.get("observation") or {key[1]: axis for key, axis in axes.items()},
                "rule": "concatenated, oldest first; after a reset, the first frame is repeated",
            },
            "output": _layout(action) | self._bounds(),
            "env": self._task,
        }


def _layout(batch: Tensor) -> dict[str, Any]:
    return {"shape": [None, *batch.shape[1:]], "dtype": str(batch.dtype).removeprefix("torch.")}


def _finite(bounds: np.ndarray) -> list[float | None]:
    return [bound if np.isfinite(bound) else None for bound in np.ravel(bounds).tolist()]
