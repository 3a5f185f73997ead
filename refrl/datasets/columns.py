"""Stored arrays: checking their numbers, and flattening observations as the environment's are."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError, say
from refrl.envs.observations import Layout, Observations, layout_of_space
from refrl.envs.records import Records

Header = tuple[tuple[int, ...], np.dtype]  # the shape and dtype of an array that is not read yet


def space_of_arrays(headers: Mapping[str, Header], key: str) -> spaces.Space:
    """The widest space that holds the array `key`, or the arrays in the group of that name."""
    if key in headers:
        shape, dtype = headers[key]
        if dtype == np.uint8:
            return spaces.Box(0, 255, shape[1:] or (1,), np.uint8)
        return spaces.Box(-np.inf, np.inf, shape[1:] or (1,))
    inside = [path.removeprefix(f"{key}/") for path in headers if path.startswith(f"{key}/")]
    names = sorted({path.split("/")[0] for path in inside})
    return spaces.Dict({name: space_of_arrays(headers, f"{key}/{name}") for name in names})


def fit_layout(stored: spaces.Space, task: Observations | Records, is_ordered: bool) -> Layout:
    """How to read observations that are stored in one space, so that they mean the task's."""
    have, need = layout_of_space(stored), task.parts
    spelled = {} if task.images else {key.casefold(): key for key in have}
    found = {key if key in have else spelled.get(key.casefold(), key): need[key] for key in need}
    if have.keys() == found.keys() and all(_same_part(have[key], found[key]) for key in found):
        return found
    by_position = "" in have or "" in need or (is_ordered and not have.keys() & found.keys())
    if by_position and not task.images and spaces.flatdim(stored) == spaces.flatdim(task.space):
        if len(need) > 1 or (len(have) > 1 and not is_ordered):
            say(
                f"Warning: the names do not match, so its observations ({describe_layout(have)}) "
                f"fill the task's ({describe_layout(need)}) in that order. For a file, "
                "data.columns.observations=[...] sets another."
            )
        return have
    raise InputError(
        f"Its observations ({describe_layout(have)}) do not fit the task's "
        f"({describe_layout(need)}). Check env.name, env.kwargs and env.wrappers."
    )


def describe_layout(layout: Layout) -> str:
    return ", ".join(
        (f"{suffix[1:]}: " if suffix else "")
        + (f"shape {part.shape}" if isinstance(part, spaces.Box) else str(part))
        for suffix, part in layout.items()
    )


def _same_part(stored: spaces.Space, task: spaces.Space) -> bool:
    if not isinstance(stored, spaces.Box) and spaces.flatdim(stored) != spaces.flatdim(task):
        return False
    if len(stored.shape or ()) > 1 and len(task.shape or ()) > 1:
        return stored.shape == task.shape
    return size_of(stored) == size_of(task)


def size_of(space: spaces.Space) -> int:
    return math.prod(space.shape or ())


def finite(values: np.ndarray, key: str) -> np.ndarray:
    """The values as float32. Any that is NaN, infinite or beyond float32 is refused."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{key} holds {values.dtype}, not numbers.")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(values, np.float32)
    if not (math.isfinite(values.min()) and math.isfinite(values.max())):  # needs no mask
        row = np.unravel_index(np.isfinite(values).argmin(), values.shape)[0]
        raise InputError(f"{key} holds a NaN or infinite value, first in row {row}.")
    return values


def one_per_row(values: np.ndarray, key: str) -> np.ndarray:
    if values.size != len(values):
        raise InputError(f"{key} has shape {values.shape}; it must be (N,) or (N, 1).")
    return values.reshape(-1)


def flags(values: np.ndarray, key: str) -> np.ndarray:
    values = one_per_row(values, key)
    if values.dtype == bool:
        return values
    values = finite(values, key)
    wrong = (values != 0) & (values != 1)
    if wrong.any():
        row = wrong.argmax()
        raise InputError(f"{key} must hold only 0 and 1, but row {row} is {values[row]:g}.")
    return values == 1


def action_rows(values: np.ndarray, key: str) -> np.ndarray:
    """[rows, size], as int64 if stored as whole numbers and as float32 otherwise."""
    values = values.reshape(len(values), -1)
    if values.dtype.kind in "biu":
        return np.ascontiguousarray(values, np.int64)
    return finite(values, key)


def flat_observations(read: Callable[[str], np.ndarray], key: str, layout: Layout) -> np.ndarray:
    """`gymnasium.spaces.flatten` for all rows at once, as float32."""
    parts = [_flat_part(read(key + suffix), key + suffix, part) for suffix, part in layout.items()]
    if len({len(part) for part in parts}) > 1:
        raise InputError(f"The arrays in {key} differ in length.")
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _flat_part(values: np.ndarray, key: str, space: spaces.Space) -> np.ndarray:
    if values.size != len(values) * size_of(space):
        raise InputError(f"{key} has shape {values.shape}, which does not fit {space}.")
    values = finite(values, key).reshape(len(values), -1)
    if isinstance(space, spaces.Discrete):
        counts, start = np.array([space.n]), np.array([space.start])
    elif isinstance(space, spaces.MultiDiscrete):
        counts, start = space.nvec.ravel(), space.start.ravel()
    else:
        return values
    indices = values - start
    wrong = ((indices < 0) | (indices >= counts) | (indices % 1 != 0)).any(axis=1)
    if wrong.any():
        raise InputError(f"Row {wrong.argmax()} of {key} is not in {space}.")
    one_hot = np.zeros((len(values), counts.sum()), np.float32)
    np.put_along_axis(one_hot, (indices + counts.cumsum() - counts).astype(np.int64), 1, axis=1)
    return one_hot
