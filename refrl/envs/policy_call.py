"""The one way in which a policy is called: to collect, to evaluate and to export."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from refrl.accelerate.function import bound
from refrl.base.errors import InputError, RunError
from refrl.base.transfer import Fields, fetch, send
from refrl.envs.observations import Observations
from refrl.envs.records import MASK, Records, split
from refrl.utils.batches import as_batch, leaves_of

Policy = Callable[..., Any]
Arrays = dict[Any, np.ndarray]


def extra_inputs(policy: Policy, **offered: Any) -> dict[str, Any]:
    """Those of the offered inputs that the policy has a parameter for. None is no offer."""
    function = inspect.unwrap(policy)
    function = function[-1] if type(function) is nn.Sequential else function
    function = function.forward if isinstance(function, nn.Module) else function
    wanted = inspect.signature(function).parameters
    offered = {name: value for name, value in offered.items() if value is not None}
    if missing := offered.keys() - wanted.keys() - {"is_init"}:
        raise InputError(f"The policy is given {min(missing)}, but has no parameter of that name.")
    return {name: value for name, value in offered.items() if name in wanted}


def taking_extras(policy: Policy) -> Policy:
    """The extra inputs of an `nn.Sequential` go to its last module."""
    if type(policy) is not nn.Sequential:
        return policy

    def call(observation: Any, **extras: Tensor) -> Any:
        if not extras:
            return policy(observation)
        *first, last = policy
        for module in first:
            observation = module(observation)
        return last(observation, **extras)

    return call


def as_fields(result: Any) -> Fields:
    """A policy returns the action, or a dict or TensorDict with `action` and other fields."""
    if isinstance(result, Tensor):
        return {"action": result}
    if not (isinstance(result, dict | TensorDictBase) and "action" in result):
        raise RunError(f"A policy must return an action, or a dict with `action`: {result!r:.200}")
    return leaves_of(result)


def _as_arrays(result: Any) -> Arrays:
    fields = fetch(as_fields(result))
    return {key: value.numpy(force=value.requires_grad) for key, value in fields.items()}


def _deployed_arrays(result: Any) -> Arrays:
    if isinstance(result, tuple):
        result = dict(zip(("action", "memory"), result, strict=True))
    return _as_arrays(result)


def arguments_of(fields: Fields, count: int, deployed: bool) -> Any:
    """The observation: a tensor, or its parts."""
    if "observation" in fields:
        return fields["observation"]
    parts = {key[1]: value for key, value in fields.items() if type(key) is tuple}
    return parts if deployed else as_batch(parts, [count])


class Inputs:
    """What a policy reads, for `count` environments. Write to `frames` and `is_init`, then act.

    A `deployed` policy takes images with the environment's order of axes, and parts in a dict.
    """

    def __init__(
        self,
        policy: Policy,
        observations: Observations | Records,
        count: int,
        memory: Tensor | None = None,
        deployed: bool = False,
    ) -> None:
        self._policy, self._deployed = policy, deployed
        self.frames: np.ndarray = np.zeros((count, *observations.shape), observations.dtype)
        self.is_init = np.ones((count, 1), bool)
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []
        arrays = split(self.frames)
        for key, view in arrays.items():
            if deployed and key in observations.images and observations.images[key].channels_last:
                view = np.moveaxis(view, 1, -1)
            if view is not self.frames:
                arrays[key] = view.copy(order="C")
                self._copies.append((arrays[key], view))
        self._initial = None if memory is None else memory.numpy(force=True).copy()
        self.memory = None if self._initial is None else np.stack([self._initial] * count)
        offered = {"is_init": self.is_init, MASK: arrays.pop(MASK, None), "memory": self.memory}
        self._extras = extra_inputs(policy, **offered)
        self._fields = {k: torch.from_numpy(v) for k, v in (arrays | self._extras).items()}

    def fields(self) -> Fields:
        """As the next call will see them."""
        for array, source in self._copies:
            array[...] = source
        if self.memory is not None:
            self.memory[self.is_init[:, 0]] = self._initial
        return self._fields

    def arguments(self, fields: Fields) -> tuple[Any, dict[str, Tensor]]:
        """The observation and the keyword arguments."""
        observation = arguments_of(fields, len(self.frames), self._deployed)
        return observation, {name: fields[name] for name in self._extras}

    def bind(self, device: torch.device, sent: Fields | None = None) -> Callable[[], Arrays]:
        """A call that answers in NumPy. `sent` is its first `fields`, already on the device.

        The next call may overwrite the answer.
        """
        policy = taking_extras(self._policy)
        read = _deployed_arrays if self._deployed else _as_arrays

        def on_device() -> Arrays:
            nonlocal sent
            observation, extras = self.arguments(sent or send([self._fields], device)[0])
            sent = None
            return read(policy(observation, **extras))

        call: Callable[[], Arrays] = on_device
        if device.type == "cpu":
            observation, extras = self.arguments(self.fields())
            call = bound(policy, (observation,), extras, lend_to=read)
        if not self._copies and self.memory is None:
            return call

        def act() -> Arrays:
            self.fields()
            return call() if self.memory is None else self._remembering(self.memory, call)

        return act

    @staticmethod
    def _remembering(memory: np.ndarray, call: Callable[[], Arrays]) -> Arrays:
        """`memory` is what the step read, and ("next", "memory") what it left, before any reset."""
        read = memory.copy()
        answer = {key: value.copy() for key, value in call().items()}  # one may be a view of it
        if (following := answer.get("memory")) is None or following.shape != memory.shape:
            raise RunError(f"The policy must return its next `memory`, of shape {memory.shape}.")
        memory[...] = following
        return answer | {"memory": read, ("next", "memory"): following}
