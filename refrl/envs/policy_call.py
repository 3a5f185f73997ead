"""The one way in which a policy is called: to collect, to evaluate and to export."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from refrl.accelerate.function import bound
from refrl.base.errors import RunError
from refrl.base.transfer import Fields, fetch, send
from refrl.utils.batches import leaves_of

Policy = Callable[..., Any]


def extra_inputs(policy: Policy, **offered: Tensor) -> Fields:
    """Those of the offered tensors that the policy has a parameter for."""
    function = inspect.unwrap(policy)
    function = function.forward if isinstance(function, nn.Module) else function
    wanted = inspect.signature(function).parameters
    return {name: tensor for name, tensor in offered.items() if name in wanted}


def as_fields(result: Any) -> Fields:
    """A policy returns the action, or a dict or TensorDict with `action` and other fields."""
    if isinstance(result, Tensor):
        return {"action": result}
    if not (isinstance(result, dict | TensorDictBase) and "action" in result):
        raise RunError(f"A policy must return an action, or a dict with `action`: {result!r:.200}")
    return leaves_of(result)


def bind_policy(
    policy: Policy,
    observation: Tensor,
    extras: Fields,
    device: torch.device,
    sent: list[Fields] | None = None,
) -> Callable[[], Fields]:
    """Acts on what these CPU tensors hold at each call, and answers on the CPU.

    `sent` is `[{0: observation}, extras]` for the first call, if that is on the device already.
    """
    if device.type == "cpu":
        act = bound(policy, observation, **extras)
        return lambda: as_fields(act())

    def act_on_device() -> Fields:
        nonlocal sent
        (first, named), sent = sent or send([{0: observation}, extras], device), None
        return fetch(as_fields(policy(first[0], **named)))

    return act_on_device
