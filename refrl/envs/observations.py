"""An environment's observations as an agent sees them: a flat vector, or a channels-first image."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError, say
from refrl.envs.fitting import fitted

MIN_IMAGE_SIDE, LARGE_SIDE, BRIGHT = 7, 32, 100
Layout = dict[str, spaces.Space]  # the parts of an observation in order, by the suffix of the key


def layout_of_space(space: spaces.Space, suffix: str = "") -> Layout:
    if isinstance(space, spaces.Dict):
        parts = dict(space.items())
    elif isinstance(space, spaces.Tuple):
        parts = {f"_index_{index}": part for index, part in enumerate(space)}  # Minari's names
    else:
        return {suffix: space}
    layout: Layout = {}
    for key, part in parts.items():
        layout |= layout_of_space(part, f"{suffix}/{key}")
    return layout


def is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    shape = space.shape
    if space.dtype == np.uint8 and len(shape) == 2:
        return min(shape) >= MIN_IMAGE_SIDE and space.high.max() == 255
    if len(shape) != 3:
        return False
    channels, sides = (shape[2], shape[:2]) if shape[2] < shape[0] else (shape[0], shape[1:])
    if space.dtype == np.uint8:
        return min(sides) >= MIN_IMAGE_SIDE
    return min(sides) >= LARGE_SIDE and channels <= 4


def _sides(shape: tuple[int, ...]) -> int:
    """The shorter side of the largest picture that this shape may hold."""
    return max(map(min, itertools.pairwise(shape)), default=0)


def misfit(space: spaces.Space, error: Exception, name: str = "") -> InputError:
    return InputError(
        f"env.name: an observation{name} does not fit the observation_space, {space!s:.300}: "
        f"{error}. Correct the one or the other."
    )


class Observations:
    """Turns an environment's observation into a frame; `stack` frames make an agent's input.

    `named` is the space before it was flattened. `parts` is what a frame is made of: the same,
    unless a later wrapper changed the size.
    """

    def __init__(
        self, space: spaces.Space, stack: int = 1, named: spaces.Space | None = None, name: str = ""
    ) -> None:
        self.space, self.stack, self._name = space, stack, name
        self.is_image = is_image(space)
        self.channels_last = False
        self._layout = layout_of_space(space)
        self._check()
        self.named = self._layout if named is None else layout_of_space(named)
        resized = named is not None and spaces.flatdim(named) != spaces.flatdim(space)
        self.parts = self._layout if resized else self.named
        kept = self.is_image and space.dtype in (np.uint8, np.float16)
        self.dtype = np.dtype(space.dtype if kept else np.float32)
        self._is_vector = isinstance(space, spaces.Box) and not self.is_image
        self._states = range(0)  # of a Discrete space, which Gymnasium flattens slowly
        if isinstance(space, spaces.Discrete):
            self._states = range(space.start, space.start + space.n)
        self._brightest = 0.0  # of the images that did not come as uint8
        shape = space.shape or ()
        if not self.is_image:
            shape = (spaces.flatdim(space),)
        elif len(shape) == 2:
            shape = (1, *shape)
        elif shape[2] < shape[0]:
            self.channels_last, shape = True, (shape[2], shape[0], shape[1])
        self.frame_shape = shape
        self.shape = (stack * shape[0], *shape[1:])

    @property
    def arrays(self) -> dict[Any, "Observations"]:
        """By their keys in a batch. `Records` may have several."""
        return {"observation": self}

    @property
    def images(self) -> dict[Any, "Observations"]:
        return self.arrays if self.is_image else {}

    def divisor(self, chosen: int | None) -> int | None:
        """What a uint8 image is divided by, given `env.image_max`."""
        if not (self.dtype == np.uint8 and isinstance(self.space, spaces.Box)):
            return None
        return chosen or int(self.space.high.max()) or 255

    def _check(self) -> None:
        space, leaves = self.space, self._layout.values()
        if self.is_image and space.dtype != np.uint8 and np.dtype(space.dtype).kind != "f":
            raise InputError(
                f"The observation{self._name} is an image of {space.dtype}, shape {space.shape}; "
                "images must be uint8 or floats. Convert it in a wrapper (env.wrappers), or "
                "flatten it on purpose with gymnasium.wrappers.FlattenObservation."
            )
        if not space.is_np_flattenable or any(isinstance(leaf, spaces.Text) for leaf in leaves):
            raise InputError(
                f"The observation space {space} is not made of numbers of a fixed count. "
                "Convert it in a wrapper (env.wrappers)."
            )

    def object_to_flattening(self, refuse: bool) -> None:
        """What looks like pictures but is no image is refused if it is large, else mentioned."""
        space: Any = self.space
        if self.is_image and self.dtype != np.uint8 and BRIGHT <= float(space.high.max()) < 1e30:
            say(
                f"Warning: observation{self._name} is a float image declared up to "
                f"{space.high.max():g}, and is not divided. Make it uint8, or scale it to about 1."
            )
        for key, part in self._layout.items():
            if self.is_image or (side := _sides(part.shape or ())) < MIN_IMAGE_SIDE:
                continue
            message = (
                f"observation{self._name}{key} has shape {part.shape} and {part.dtype}, so it is "
                "not taken for an image, and is flattened. An image is one frame: uint8, with "
                "channels or a bound of 255; or floats, with up to 4 channels and sides from "
                f"{LARGE_SIDE}. Stack with env.frame_stack, not a wrapper, and convert with "
                "DtypeObservation or ReshapeObservation. To flatten it on purpose, add "
                "FlattenObservation to env.wrappers."
            )
            is_stack = part.dtype == np.uint8 and len(part.shape or ()) > 3
            if refuse and (is_stack or side >= LARGE_SIDE):
                raise InputError(f"The {message}".replace("is flattened", "would be flattened"))
            say(f"Warning: the {message}")

    def encode(self, observation: Any) -> np.ndarray:
        """A fresh array: environments may reuse theirs. Refuses what does not fit the space."""
        try:
            if self._is_vector:
                frame = np.array(observation, np.float32)
                if frame.shape == self.frame_shape:
                    return frame
                return fitted(frame, self.space, keeps_fractions=True).ravel()
            if isinstance(observation, int | np.integer) and int(observation) in self._states:
                frame = np.zeros(self.frame_shape, np.float32)
                frame[int(observation) - self._states.start] = 1
                return frame
            if self.is_image:
                return self._encode_image(fitted(observation, self.space, keeps_fractions=True))
            return np.array(spaces.flatten(self.space, fitted(observation, self.space)), np.float32)
        except (ValueError, TypeError) as error:
            raise misfit(self.space, error, self._name) from error

    def _encode_image(self, image: np.ndarray) -> np.ndarray:
        if image.dtype != np.uint8 == self.dtype:
            low, high = image.min(), image.max()
            self._brightest = max(self._brightest, high)
            if not -1 < low <= high < 256 or (self._brightest <= 1 and (image % 1).any()):
                raise ValueError(
                    f"it is {image.dtype} from {low:.3g} to {high:.3g}, "
                    "which a cast to uint8 would destroy"
                )
        image = np.moveaxis(image, -1, 0) if self.channels_last else image
        return np.array(image, self.dtype, order="C").reshape(self.frame_shape)

    def begin(self, frame: np.ndarray) -> np.ndarray:
        """An episode's first stack: its first frame, repeated."""
        return frame if self.stack == 1 else np.concatenate([frame] * self.stack)

    def push(self, stacked: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """The next stack, oldest frame first."""
        return frame if self.stack == 1 else np.concatenate([stacked[len(frame) :], frame])
