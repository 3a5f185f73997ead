"""Building and cutting TensorDicts in the inner loops."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict


def as_batch(fields: dict[str, Any], batch_size: Sequence[int]) -> TensorDict:
    """A TensorDict of tensors that are known to fit, without the constructor's checks."""
    return TensorDict._new_unsafe(fields, torch.Size(batch_size), nested=False)


def nest(fields: dict[Any, Any], batch_size: Sequence[int]) -> TensorDict:
    """Like `as_batch`, for keys that may be tuples such as ("next", "reward")."""
    root: dict[str, Any] = {}
    children: dict[str, dict[Any, torch.Tensor]] = {}
    for key, value in fields.items():
        if type(key) is str:
            root[key] = value
        else:
            children.setdefault(key[0], {})[key[1] if len(key) == 2 else key[1:]] = value
    for name, child in children.items():
        root[name] = nest(child, batch_size)
    return as_batch(root, batch_size)


def leaves_of(batch: TensorDict | dict[Any, Any]) -> dict[Any, torch.Tensor]:
    """The inverse of `nest`."""
    fields = {}
    for key, value in batch.items():
        if isinstance(value, torch.Tensor):
            fields[key] = value
        else:
            for inner, leaf in leaves_of(value).items():
                fields[(key, inner) if type(inner) is str else (key, *inner)] = leaf
    return fields


def put(batch: TensorDict, key: Any, value: torch.Tensor) -> None:
    """Set a tensor that is known to fit."""
    batch._set_tuple((key,) if type(key) is str else key, value, validated=True, inplace=False)


def rows_of(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`index_select`, which on short rows takes several times as long as NumPy."""
    if values.is_cpu and not (values.requires_grad or values.dtype == torch.bfloat16):
        return torch.from_numpy(values.numpy().take(rows.numpy(), 0))
    return values.index_select(0, rows)


def minibatches(data: TensorDict, size: int, length: int | None = None) -> list[TensorDict]:
    """One pass over `data`, flattened and shuffled, in minibatches of one size.

    Rows that do not fill a last minibatch sit this pass out: a tiny minibatch gives a noisy step.
    With `length`, a rollout [env, time] gives sequences: a minibatch is [size / length, length].
    """
    count, row = data.numel(), []
    if length is not None:
        _, time = data.shape
        length = min(length, time, size)
        if spare := time % length:
            start = int(torch.randint(spare + 1, ()))
            data = data[:, start : start + time - spare]
        count, size, row = data.numel() // length, size // length, [length]
    size = min(size, count)
    leaves, order = leaves_of(data), torch.randperm(count)[: count - count % size]
    orders = {device: order.to(device) for device in {leaf.device for leaf in leaves.values()}}
    fields = {
        key: rows_of(
            value.reshape(count, *row, *value.shape[data.ndim :]), orders[value.device]
        ).split(size)
        for key, value in leaves.items()
    }
    pieces = zip(*fields.values(), strict=True)
    return [nest(dict(zip(fields, piece, strict=True)), [size, *row]) for piece in pieces]
