"""A frame of several arrays: images beside vectors, or an observation with its action mask.

It travels as one NumPy record, so simulators, workers and datasets treat it like any other frame.
"""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError
from refrl.envs.fitting import fitted
from refrl.envs.observations import Observations, is_image, layout_of_space, misfit

MASK = "action_mask"


def field_of(key: Any) -> str:
    """A record's name for a batch's key, such as ("observation", "camera")."""
    return key if isinstance(key, str) else "/".join(key)


def next_of(key: Any) -> tuple[str, ...]:
    return ("next", key) if isinstance(key, str) else ("next", *key)


def split(frames: np.ndarray) -> dict[Any, np.ndarray]:
    """Views of a frame's arrays, or those of many frames, by their keys in a batch."""
    if frames.dtype.names is None:
        return {"observation": frames}
    return {tuple(n.split("/", 1)) if "/" in n else n: frames[n] for n in frames.dtype.names}


def unpack(frames: np.ndarray) -> dict[Any, np.ndarray]:
    """Like `split`, but fit for torch: a view of even one record keeps the record's strides."""
    parts = split(frames)
    return {key: part.copy() for key, part in parts.items()} if frames.dtype.names else parts


def join(arrays: dict[Any, np.ndarray]) -> np.ndarray:
    """The inverse of `split`, for rows of frames."""
    if list(arrays) == ["observation"]:
        return arrays["observation"]
    dtype = [(field_of(key), rows.dtype, rows.shape[1:]) for key, rows in arrays.items()]
    records = np.empty(len(next(iter(arrays.values()))), dtype)
    for key, rows in arrays.items():
        records[field_of(key)] = rows
    return records


def is_structured(layout: dict[str, spaces.Space]) -> bool:
    """Parts stay apart only if one is an image. Otherwise they make one vector."""
    return "" not in layout and any(map(is_image, layout.values()))


def paths_of(space: spaces.Space) -> list[tuple[Any, ...]]:
    """The indices that lead to each part, in the order of its layout."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [()]
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [(index, *rest) for index, part in parts for rest in paths_of(part)]


class Records:
    """`Observations` for each of a record's arrays. The mask is neither encoded nor stacked."""

    shape = ()

    def __init__(
        self, space: spaces.Space, stack: int, named: spaces.Space | None, mask_size: int
    ) -> None:
        self.space, self.stack = space, stack
        layout = layout_of_space(space)
        self.arrays: dict[Any, Observations]
        if is_structured(layout):
            self.named = self.parts = layout
            paths = dict(zip(layout, paths_of(space), strict=True))
            # Sorted, so that weights do not depend on the order in which a task declares them.
            self.arrays = {
                ("observation", key[1:]): Observations(layout[key], stack, name=key)
                for key in sorted(layout)
            }
            self._paths = [paths[key] for key in sorted(layout)]
        else:
            whole = Observations(space, stack, named)
            self.named, self.parts = whole.named, whole.parts
            self.arrays, self._paths = {"observation": whole}, [()]
        self.images = {key: part for key, part in self.arrays.items() if part.is_image}
        self._parts = {field_of(key): part for key, part in self.arrays.items()}
        mask: list[Any] = [(MASK, bool, (mask_size,))] if mask_size else []
        self.dtype = np.dtype([(n, p.dtype, p.shape) for n, p in self._parts.items()] + mask)
        self._blank = np.ones(
            (), [(n, p.dtype, p.frame_shape) for n, p in self._parts.items()] + mask
        )

    def encode(self, observation: Any) -> np.ndarray:
        frame = self._blank.copy()
        for (name, part), path in zip(self._parts.items(), self._paths, strict=True):
            try:
                value = reduce(getitem, path, observation)
            except (LookupError, TypeError) as error:
                raise self._misfit(observation) from error
            frame[name] = part.encode(value)
        return frame

    def _misfit(self, observation: Any) -> InputError:
        try:
            fitted(observation, self.space)
        except (ValueError, TypeError) as error:
            raise misfit(self.space, error) from error
        return misfit(self.space, ValueError(f"it came as {observation!r:.60}"))

    def begin(self, frame: np.ndarray) -> np.ndarray:
        return self.push(None, frame)

    def push(self, stacked: np.ndarray | None, frame: np.ndarray) -> np.ndarray:
        if self.stack == 1:
            return frame
        result = np.empty((), self.dtype)
        for name in self.dtype.names or ():
            if (part := self._parts.get(name)) is None:
                result[name] = frame[name]
            elif stacked is None:
                result[name] = part.begin(frame[name])
            else:
                result[name] = part.push(stacked[name], frame[name])
        return result


def observations_of(
    space: spaces.Space, stack: int, named: spaces.Space | None = None, mask_size: int = 0
) -> Observations | Records:
    if mask_size or is_structured(layout_of_space(space)):
        return Records(space, stack, named, mask_size)
    return Observations(space, stack, named)
