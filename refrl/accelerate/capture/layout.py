"""Splits nested arguments and results into a flat list of tensors and a hashable layout."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from refrl.accelerate.native.shortcuts import shortcuts
from refrl.utils.batches import as_batch

Layout = tuple[Any, ...]
LEAF = (Tensor,)


class NotCapturable(Exception):
    """A graph would not do what the function does. The message says why."""


def flatten(value: Any, leaves: list[Tensor]) -> Layout:
    """Append the tensors in `value` to `leaves`, and describe the rest."""
    kind = type(value)
    if kind is tuple or kind is list:
        layout: list[Any] = [kind]
    elif kind is dict:
        layout, value = [dict, tuple(value)], value.values()
    elif kind is TensorDict or isinstance(value, TensorDictBase):
        return (TensorDictBase, value.batch_size, flatten(dict(value.items()), leaves))
    elif isinstance(value, Tensor):
        leaves.append(value)
        return LEAF
    elif value is None or kind is bool or kind is str:
        return (None, value)
    else:
        name = kind.__name__
        raise NotCapturable(f"it takes or returns a Python {name} where a tensor is needed")
    for item in value:
        if type(item) is Tensor:  # as most are, and a call for each would double the time
            leaves.append(item)
            layout.append(LEAF)
        else:
            layout.append(flatten(item, leaves))
    return tuple(layout)


def same_kind_as(tensors: list[Tensor]) -> Callable[..., bool]:
    """A test, in C, of so many tensors' shapes, strides, dtypes, devices and `requires_grad`."""
    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def modes() -> tuple[bool, ...]:
    """Those of torch's that a graph freezes."""
    return torch.is_grad_enabled(), *map(torch.is_autocast_enabled, ("cpu", "cuda"))


def recogniser(layout: Layout, leaves: list[Tensor]) -> Callable[[Any, list[Tensor]], bool]:
    """Like `flatten`, but it answers whether the layout, the tensors' kinds and the modes hold.

    Keep `layout` alive with it. It may miss an equal value, such as one with keys made anew.
    """
    if describe := shortcuts.describe_arguments:
        known = describe(builder(layout)(iter(leaves)), [])
        return lambda value, found: describe(value, found) == known
    fits, same = same_kind_as(leaves), (layout, modes())
    return lambda value, found: (flatten(value, found), modes()) == same and fits(*found)


def builder(layout: Layout) -> Callable[[Iterator[Tensor]], Any]:
    """The inverse of `flatten`, as a function that is made once and is quick to call."""
    kind = layout[0]
    if kind is Tensor:
        return next
    if kind is None:
        return lambda _: layout[1]
    if kind is TensorDictBase:
        fields = builder(layout[2])
        return lambda leaves: as_batch(fields(leaves), layout[1])
    parts = [builder(item) for item in layout[2 if kind is dict else 1 :]]
    if kind is not dict:
        return lambda leaves: kind([part(leaves) for part in parts])
    if all(part is next for part in parts):
        return lambda leaves: dict(zip(layout[1], leaves, strict=False))
    return lambda leaves: {key: part(leaves) for key, part in zip(layout[1], parts, strict=True)}
