"""Whether a value is what its space declares, apart from harmless sloppiness."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces


def fitted(value: Any, space: spaces.Space, keeps_fractions: bool = False, name: str = "it") -> Any:
    """The value in the declared shapes. A `ValueError` says what came instead."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or space.keys() - value.keys():
            came = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise ValueError(f"{name} must have the keys {list(space)}, but came as {came}")
        return {key: fitted(value[key], part, name=key) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if len(value) != len(space):
            raise ValueError(f"{name} must have {len(space)} parts, but came with {len(value)}")
        return tuple(fitted(value[i], part, name=f"part {i}") for i, part in enumerate(space))
    if space.shape is None or space.dtype is None:
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} came as {value!r:.60}")
    if array.shape != space.shape:
        array = reshaped(array, space.shape, name)
    if space.dtype.kind == "f" or keeps_fractions:
        return array
    if array.dtype != space.dtype and (array.astype(space.dtype) != array).any():
        raise ValueError(
            f"{name} came as {array.dtype}, which a cast to {space.dtype} would destroy"
        )
    array = array.astype(space.dtype, copy=False)
    if not (isinstance(space, spaces.Box) or space.contains(array)):
        raise ValueError(f"{name} came as {array.tolist()!s:.60}, which is outside {space}")
    return array if array.ndim else array[()]


def reshaped(array: np.ndarray, declared: tuple[int, ...], name: str) -> np.ndarray:
    """Dimensions of size 1 and flattening change no value's place."""
    came, meant = ([size for size in shape if size != 1] for shape in (array.shape, declared))
    if came == meant or (array.size == np.prod(declared) and min(len(came), len(meant)) <= 1):
        return array.reshape(declared)
    order = ", with its axes in another order" if sorted(came) == sorted(meant) else ""
    raise ValueError(f"{name} came with shape {array.shape}, not {declared}{order}")
