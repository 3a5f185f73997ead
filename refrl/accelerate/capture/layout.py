"""Splits nested arguments and results into a flat list of tensors and a hashable layout."""

from collections.abc import Callable, Iterator
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor

from refrl.utils.batches import as_batch

Layout = tuple[Any, ...]


class NotCapturable(Exception):
    """A graph would not do what the function does. The message says why."""


def flatten(value: Any, leaves: list[Tensor]) -> Layout:
    """Append the tensors in `value` to `leaves`, and describe the rest."""
    if isinstance(value, Tensor):
        leaves.append(value)
        return (Tensor, value.shape, value.dtype, value.device)
    kind = type(value)
    if kind is tuple or kind is list:
        return (kind, *[flatten(item, leaves) for item in value])
    if kind is dict:
        return (dict, tuple(value), *[flatten(item, leaves) for item in value.values()])
    if isinstance(value, TensorDictBase):
        return (TensorDictBase, value.batch_size, flatten(dict(value.items()), leaves))
    if value is None or kind is bool or kind is str:
        return (None, value)
    raise NotCapturable(f"it takes or returns a Python {kind.__name__} where a tensor is needed")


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
