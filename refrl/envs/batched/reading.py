"""What a batched simulator returns, checked and turned into tensors on its own device."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from refrl.base.errors import InputError, nearest
from refrl.base.transfer import Fields
from refrl.envs.batched.faults import Faults
from refrl.envs.fitting import reshaped
from refrl.envs.info import InfoReader
from refrl.envs.interface import Settings
from refrl.envs.observations import Observations, layout_of_space, misfit
from refrl.envs.records import MASK, paths_of
from refrl.envs.spaces import Spaces

SUCCESS = "success"  # among a step's signals: NaN for a copy that shows no flag


def choose(flags: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """Row by row."""
    return torch.where(flags.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)


class Reader:
    def __init__(self, task: Spaces, count: int, settings: Settings) -> None:
        self.count, self.faults, self.info = count, Faults(), InfoReader(settings, checks=False)
        self._task, self._codes = task, dict[str, tuple[Tensor, Tensor]]()
        self.gives_tensors, self.device = False, torch.device("cpu")
        space = task.observations.space
        layout = layout_of_space(space)
        self._paths = dict(zip(layout, paths_of(space), strict=True))
        self._parts = {
            key: layout if key == "observation" else {f"/{key[1]}": part.space}
            for key, part in task.observations.arrays.items()
        }

    def locate(self, observation: Any) -> None:
        """The first observation shows where the simulator keeps its data."""
        first = self._leaf(observation, next(iter(self._paths)))
        if isinstance(first, Tensor):
            self.gives_tensors, self.device = True, first.device

    def tensor(self, value: Any, shape: tuple[int, ...], what: str) -> Tensor:
        """A fresh one, [copies, *shape]: simulators reuse their arrays."""
        try:
            if isinstance(value, Tensor):
                value = value.detach().clone(memory_format=torch.contiguous_format)
            else:
                value = torch.from_numpy(np.array(value, order="C"))
        except (TypeError, ValueError) as error:
            raise InputError(f"env.name: {what} is no array of numbers: {value!r:.60}") from error
        if value.shape != (self.count, *shape):
            try:
                if value.shape[:1] != (self.count,):
                    raise ValueError
                reshaped(np.broadcast_to(0, value.shape[1:]), shape, what)
            except ValueError:
                raise InputError(
                    f"env.name: {what} came with shape {tuple(value.shape)}, but {self.count} "
                    f"copies of what is declared have {(self.count, *shape)}."
                ) from None
            value = value.reshape(self.count, *shape)
        return value.to(self.device) if self.gives_tensors else value

    def _leaf(self, observation: Any, name: str) -> Any:
        try:
            return reduce(getitem, self._paths[name], observation)
        except (LookupError, TypeError) as error:
            lack = ValueError(f"it has no part {name[1:]}")
            raise misfit(self._task.observations.space, lack) from error

    def frame(self, observation: Any, info: Any, ask: Callable[[str], Any] | None) -> Fields:
        """With its mask, which is empty if there is none. `ask` reaches the simulator's own."""
        fields = {}
        for key, array in self._task.observations.arrays.items():
            parts = [
                self._part(self._leaf(observation, name), space, name, array)
                for name, space in self._parts[key].items()
            ]
            fields[key] = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            if array.dtype != np.uint8:
                message = "the simulator's observation is not finite"
                self.faults.require_finite(fields[key], message)
        if self._task.mask:
            fields[MASK] = self._mask(observation, info, ask)
        return fields

    def _part(self, value: Any, space: Any, name: str, array: Observations) -> Tensor:
        if space.shape is None:
            raise InputError(f"env.batched cannot read an observation from {space}.")
        value = self.tensor(value, space.shape, f"the observation{name}")
        if array.is_image:
            return self._image(value, array, name)
        value = value.float() if value.ndim == 2 else value.float().reshape(self.count, -1)
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return value
        if name not in self._codes:
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            owners = np.repeat(np.arange(len(counts)), counts)
            shifts = np.ravel(space.start) + counts - counts.cumsum()
            meanings = np.arange(len(owners)) + shifts[owners]
            self._codes[name] = value.new_tensor(owners).long(), value.new_tensor(meanings)
        columns, codes = self._codes[name]
        one_hot = value.index_select(1, columns) == codes
        message = f"env.name: the observation{name} came with a value outside its discrete space."
        self.faults.require(one_hot.sum(1) == value.shape[1], InputError, message)
        return one_hot.float()

    def _image(self, image: Tensor, array: Observations, name: str) -> Tensor:
        dtype = getattr(torch, array.dtype.name)
        if dtype == torch.uint8 != image.dtype:
            low, high = image.float().aminmax()
            survives = (low > -1) & (high < 256) & ((high > 1) | (image == image.to(dtype)).all())
            message = (
                f"env.name: the observation{name} came as {image.dtype}, with values that a cast "
                "to the declared uint8 would destroy."
            )
            self.faults.require(survives, InputError, message)
        image = image.movedim(-1, 1) if array.channels_last else image
        return image.to(dtype).contiguous().view(self.count, *array.frame_shape)

    def found_mask(self, observation: Any, info: Any, ask: Callable[[str], Any] | None) -> Any:
        assert self._task.mask
        name = self._task.mask.name
        if isinstance(observation, Mapping) and name in observation:
            return observation[name]
        return info[name] if name in info else ask and ask(name)

    def require_mask(self, observation: Any, info: Any, ask: Callable[[str], Any] | None) -> None:
        if self._task.mask and self.found_mask(observation, info, ask) is None:
            keys = [*map(str, [*(observation if isinstance(observation, Mapping) else ()), *info])]
            raise InputError(
                f"env.action_mask={self._task.mask.name} is no key of the observation or of "
                f"reset()'s info, and no method of the simulator. The keys are: "
                f"{', '.join(keys) or 'none'}.{nearest(self._task.mask.name, keys)}"
            )

    def _mask(self, observation: Any, info: Any, ask: Callable[[str], Any] | None) -> Tensor:
        mask, found = self._task.mask, self.found_mask(observation, info, ask)
        assert mask
        if found is None:
            return torch.zeros(self.count, mask.size, dtype=torch.bool, device=self.device)
        what = f"env.action_mask={mask.name}"
        if isinstance(found, tuple) and len(found) == len(mask.counts):  # one for each choice
            sizes = mask.counts.tolist()
            found = torch.cat(
                [self.tensor(f, (n,), what) for f, n in zip(found, sizes, strict=True)], 1
            )
        values = self.tensor(found, (mask.size,), what)
        if values.dtype != torch.bool:
            message = f"{what} must hold 1 where an action is legal and 0 where it is not."
            self.faults.require((values == 0) | (values == 1), InputError, message)
        return values.bool()

    def outcome(self, reward: Any, terminated: Any, truncated: Any) -> Fields:
        reward = self.tensor(reward, (), "the reward, one number for each copy,")
        terminated, truncated = (self.tensor(f, (), "an end flag") for f in (terminated, truncated))
        if reward.dtype == torch.bool and terminated.is_floating_point():
            raise InputError("env.name: step() must return the reward before the two end flags.")
        self.faults.require_finite(reward, "the simulator's reward is not finite")
        return {"reward": reward, "terminated": terminated.bool(), "truncated": truncated.bool()}

    def signals(self, info: Any) -> Fields:
        """The success flag, and env.info_keys. Gymnasium's `_key` marks who gave one."""
        if self.info.checks:
            self.info.check({key for key in info if not str(key).startswith("_")}, False)
        fields: Fields = {}
        for key in self.info.keys:
            fields["info", key] = value = self._number(info, key, 0)
            self.faults.require_finite(value, f"info[{key!r}] is not finite")
        for key in (key for key in ("success", "is_success") if key in info):
            fields[SUCCESS] = self._number(info, key, math.nan)
        return fields

    def _number(self, info: Any, key: str, absent: float) -> Tensor:
        if key not in info:
            return torch.full([self.count], float(absent), device=self.device)
        value, what = info[key], f"info[{key!r}]"
        if isinstance(value, np.ndarray) and value.dtype == object:  # as Gymnasium keeps np.bool_
            value = np.where(value == None, absent, value).tolist()  # noqa: E711
        value = self.tensor(value, (), what).float()
        if f"_{key}" in info:
            value.masked_fill_(~self.tensor(info[f"_{key}"], (), what), absent)
        return value
