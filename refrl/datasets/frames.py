"""Stored observations and masks, as the frames that the environment would give."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError, import_extra, say
from refrl.datasets.columns import finite, flat_observations, size_of
from refrl.datasets.episodes import Episodes
from refrl.envs.masks import ActionMask
from refrl.envs.observations import Layout, Observations, is_image
from refrl.envs.records import MASK, is_structured, join, split

Read = Callable[[str], np.ndarray]
JPEG = b"\xff\xd8\xff"


class Reading(NamedTuple):
    """How a source's observations are to be read."""

    layout: Layout
    has_images: bool = False  # if not, whatever looks like one is flattened
    mask: str | None = None  # env.action_mask

    def frames(self, read: Read, key: str) -> np.ndarray:
        layout = self.layout
        if not self.has_images:
            return flat_observations(read, key, layout)
        if not is_structured(layout):
            return _images(read(key), key, layout[""])
        parts = {
            ("observation", suffix[1:]): _images(read(key + suffix), key + suffix, part)
            if is_image(part)
            else flat_observations(read, key, {suffix: part})
            for suffix, part in sorted(layout.items())
        }
        if len({len(part) for part in parts.values()}) > 1:
            raise InputError(f"The arrays in {key} differ in length.")
        return join(parts)

    def with_masks(self, frames: np.ndarray, read: Read, key: str, apart: str | None) -> np.ndarray:
        """From a part of the observations `key`, or else from the array `apart`, if any."""
        name = f"{key}/{self.mask}" if f"/{self.mask}" in self.layout else apart
        if self.mask is None or name is None:
            return frames
        values = read(name)
        if len(values) != len(frames):
            raise InputError(f"{name} has {len(values)} rows for {len(frames)} observations.")
        masks = values.reshape(len(values), -1).astype(bool)
        if (masks.ravel() != values.ravel()).any():
            raise InputError(f"{name} must hold 1 where an action is legal, and 0 elsewhere.")
        return join(split(frames) | {MASK: masks})


def _images(values: np.ndarray, key: str, space: spaces.Space) -> np.ndarray:
    image, shape = Observations(space), space.shape or ()
    if values.dtype == object or (values.ndim == 2 and values[0, :3].tobytes() == JPEG):
        pillow = import_extra("PIL.Image", "datasets", "A dataset of JPEG images")
        values = np.stack([pillow.open(io.BytesIO(bytes(row)), formats=["JPEG"]) for row in values])
    if values.size != len(values) * size_of(space) or (
        values.ndim > 2 and values.shape[1:] != shape
    ):
        raise InputError(f"{key} has shape {values.shape}, which does not fit {space}.")
    if (values.dtype.kind == "f") != (image.dtype.kind == "f"):
        raise InputError(f"{key} holds images of {values.dtype}, but the task's are {space.dtype}.")
    if image.dtype.kind == "f":
        values = finite(values, key)
    elif values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 255:
        raise InputError(f"{key} holds images with values outside 0 to 255.")
    values = values.reshape(-1, *shape)
    values = np.moveaxis(values, -1, 1) if image.channels_last else values
    return np.ascontiguousarray(values, image.dtype).reshape(-1, *image.frame_shape)


def settle_masks(episodes: Episodes, mask: ActionMask) -> None:
    """Check the masks against the actions, which are in the agent's terms."""
    if MASK not in split(episodes.observations):
        say(
            "Warning: the dataset holds no action masks, so the update takes every action for "
            "legal in its rows. The policy still obeys env.action_mask."
        )
        for name in ("observations", "last_observations"):
            frames = getattr(episodes, name)
            everything = np.ones((len(frames), mask.size), bool)
            setattr(episodes, name, join(split(frames) | {MASK: everything}))
    masks, last = episodes.observations[MASK], episodes.last_observations[MASK]
    if masks.shape[1] != mask.size:
        raise InputError(
            f"Its masks have {masks.shape[1]} flags, but there are {mask.size} actions."
        )
    if not (allowed := mask.allows(masks, episodes.actions).all(1)).all():
        raise InputError(
            f"The action in row {allowed.argmin()} is one that its mask forbids, as in "
            f"{np.count_nonzero(~allowed):,} rows. A row's mask is the one before its action."
        )
    last |= np.repeat(~np.logical_or.reduceat(last, mask.starts, 1), mask.counts, 1)
