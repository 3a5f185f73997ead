"""Calls a policy on the state of all copies, wherever the two are."""

from collections.abc import Callable

import torch
from torch import Tensor

from refrl.accelerate.function import bound
from refrl.base.errors import RunError
from refrl.base.transfer import Fields, fetch, send
from refrl.envs.batched.copies import Copies
from refrl.envs.batched.reading import choose
from refrl.envs.policy_call import Policy, arguments_of, as_fields, extra_inputs, taking_extras
from refrl.envs.records import MASK


def moved(fields: Fields, device: torch.device) -> Fields:
    return fetch(fields) if device.type == "cpu" else send([fields], device)[0]


class Actor:
    """The tensor form of `policy_call.Inputs`, for copies that have been reset."""

    def __init__(
        self,
        policy: Policy,
        copies: Copies,
        device: torch.device,
        memory: Tensor | None,
        deployed: bool = False,
    ) -> None:
        self._policy, self._copies, self._device, self._deployed = policy, copies, device, deployed
        images = copies.spaces.observations.images
        self._turned = [key for key, image in images.items() if deployed and image.channels_last]
        self._initial = None if memory is None else memory.detach().to(device, copy=True)[None]
        self._inputs = {
            key: torch.zeros(value.shape, dtype=value.dtype, device=device)
            for key, value in self._state().items()
        }
        if self._initial is not None:
            self._inputs["memory"] = self._initial.repeat_interleave(copies.count, 0)
        offered = {name: self._inputs.get(name) for name in ("is_init", MASK, "memory")}
        self._extras = extra_inputs(policy, **offered)

    def _state(self) -> Fields:
        state = self._copies.state
        return state | {key: state[key].movedim(1, -1) for key in self._turned}

    def bind(self) -> Callable[[], Fields]:
        """A call that answers on the simulator's device. Its results last until the next."""
        inputs, memory = self._inputs, self._inputs.get("memory")
        observation = arguments_of(inputs, self._copies.count, self._deployed)
        call = None

        def act() -> Fields:
            nonlocal call
            for key, value in moved(self._state(), self._device).items():
                inputs[key].copy_(value)
            if memory is not None and self._initial is not None:
                memory.copy_(choose(inputs["is_init"], self._initial, memory))
                read = memory.clone()
            call = call or bound(taking_extras(self._policy), (observation,), self._extras)
            result = call()
            if self._deployed and isinstance(result, tuple):
                result = dict(zip(("action", "memory"), result, strict=True))
            fields = as_fields(result)
            if memory is not None:
                following = fields.get("memory")
                if following is None or following.shape != memory.shape:
                    shape = tuple(memory.shape)
                    raise RunError(f"The policy must return its next `memory`, of shape {shape}.")
                fields = {key: each.clone() for key, each in fields.items()}  # one may be its view
                fields |= {"memory": read, ("next", "memory"): fields["memory"]}
                memory.copy_(fields["next", "memory"])
            return moved(fields, self._copies.device)

        return act
