"""Translation between an environment's spaces and the tensors that an agent sees.

An agent sees a flat float32 vector or a channels-first uint8 image. It acts with an index from 0,
or with a flat vector in which every bounded dimension spans -1 to 1.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError, say
from refrl.envs.fitting import fitted

MIN_IMAGE_SIDE, LARGE_SIDE = 7, 32
IF_CONTINUOUS = "If they are continuous, give bounds with data.action_low and data.action_high."
HUGE = 1e30  # many environments write float32's maximum where they mean "no bound"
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


def _is_image(space: spaces.Space) -> bool:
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


class Observations:
    """Turns an environment's observation into a frame; `stack` frames make an agent's input.

    `parts` names what a vector is made of, from `named` if `space` is that one flattened.
    """

    def __init__(
        self, space: spaces.Space, stack: int = 1, named: spaces.Space | None = None
    ) -> None:
        self.space, self.stack = space, stack
        self.is_image = _is_image(space)
        self.channels_last = False
        self._layout = layout_of_space(space)
        self.parts = (
            layout_of_space(named)
            if isinstance(named, spaces.Dict | spaces.Tuple)
            else self._layout
        )
        self._check()
        self.dtype: type = np.uint8 if self.is_image else np.float32
        self._is_vector = isinstance(space, spaces.Box) and not self.is_image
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

    def _check(self) -> None:
        space, leaves = self.space, self._layout.values()
        if self.is_image and space.dtype != np.uint8:
            raise InputError(
                f"The observation is an image of {space.dtype}, shape {space.shape}; images must "
                "be uint8. Convert it in a wrapper (env.wrappers), or flatten it on purpose with "
                "gymnasium.wrappers.FlattenObservation."
            )
        images = [key[1:] for key, leaf in self._layout.items() if key and _is_image(leaf)]
        if images:
            raise InputError(
                f"The observation has an image inside a {type(space).__name__}, which is not "
                f"supported: {images[0]}, of {', '.join(key[1:] for key in self._layout)}. Use a "
                "wrapper (env.wrappers) that returns the image alone or drops it."
            )
        if not space.is_np_flattenable or any(isinstance(leaf, spaces.Text) for leaf in leaves):
            raise InputError(
                f"The observation space {space} is not made of numbers of a fixed count. "
                "Convert it in a wrapper (env.wrappers)."
            )

    def object_to_flattening(self, refuse: bool) -> None:
        """What looks like pictures but is no image is refused if it is large, else mentioned."""
        for key, part in self._layout.items():
            if self.is_image or (side := _sides(part.shape or ())) < MIN_IMAGE_SIDE:
                continue
            message = (
                f"observation{key} has shape {part.shape} and {part.dtype}, so it is not taken for "
                "an image, and is flattened. An image is one uint8 frame: stack with "
                "env.frame_stack, not a wrapper, and convert with DtypeObservation. To flatten it "
                "on purpose, add FlattenObservation to env.wrappers."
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
            if self.is_image:
                return self._encode_image(fitted(observation, self.space, keeps_fractions=True))
            return np.array(spaces.flatten(self.space, fitted(observation, self.space)), np.float32)
        except (ValueError, TypeError) as error:
            raise InputError(
                "env.name: an observation does not fit the observation_space, "
                f"{self.space!s:.300}: {error}. Correct the one or the other."
            ) from error

    def _encode_image(self, image: np.ndarray) -> np.ndarray:
        if image.dtype != np.uint8:
            low, high = image.min(), image.max()
            self._brightest = max(self._brightest, high)
            if not -1 < low <= high < 256 or (self._brightest <= 1 and (image % 1).any()):
                raise ValueError(
                    f"it is {image.dtype} from {low:.3g} to {high:.3g}, "
                    "which a cast to uint8 would destroy"
                )
        image = np.moveaxis(image, -1, 0) if self.channels_last else image
        return np.array(image, np.uint8, order="C").reshape(self.frame_shape)

    def begin(self, frame: np.ndarray) -> np.ndarray:
        """An episode's first stack: its first frame, repeated."""
        return frame if self.stack == 1 else np.concatenate([frame] * self.stack)

    def push(self, stacked: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """The next stack, oldest frame first."""
        return frame if self.stack == 1 else np.concatenate([stacked[len(frame) :], frame])


class Actions:
    """Turns an agent's actions into an environment's, and back. Both take a batch."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.is_continuous = isinstance(space, spaces.Box)
        self.shape: tuple[int, ...]
        if isinstance(space, spaces.Box):
            self._init_box(space)
        elif isinstance(space, spaces.Discrete):
            self.shape, self.counts, self.start = (), np.array(space.n), np.array(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self.counts, self.start = space.nvec.ravel(), space.start.ravel()
            self.shape = self.counts.shape
        elif isinstance(space, spaces.MultiBinary):
            self.shape = (spaces.flatdim(space),)
            self.counts, self.start = np.full(self.shape, 2), np.zeros(self.shape, np.int64)
        else:
            raise InputError(
                f"The action space {space} is not supported. Use a wrapper (env.wrappers) that "
                "offers Box, Discrete, MultiDiscrete or MultiBinary actions."
            )
        self.dtype: type = np.float32 if self.is_continuous else np.int64
        self._batch_shape = (-1, *(space.shape or ()))
        self._shifts = not self.is_continuous and bool(self.start.any())

    def _init_box(self, space: spaces.Box) -> None:
        self.low: np.ndarray = space.low.ravel()
        self.high: np.ndarray = space.high.ravel()
        self.shape = self.low.shape
        # Broadcasting would triple the cost of clipping one environment's action.
        self._low_row, self._high_row = self.low[None], self.high[None]
        low, high = self.low.astype(np.float64), self.high.astype(np.float64)
        self.bounded = (low > -HUGE) & (high < HUGE)
        low, high = np.where(self.bounded, low, -1), np.where(self.bounded, high, 1)
        precision = np.float32 if space.dtype == np.float32 else np.float64
        self.center: np.ndarray = ((high + low) / 2).astype(precision)
        self.scale: np.ndarray = ((high - low) / 2).astype(precision)
        self._rescales = bool((self.scale != 1).any() or self.center.any())
        self.rounds = not np.issubdtype(self.low.dtype, np.floating)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        if self.is_continuous:
            if self._rescales:
                actions = actions * self.scale + self.center
            if self.rounds:
                actions = actions.round()
            # Clip last, against the bounds in their own dtype, so that rounding cannot pass them.
            actions = np.minimum(np.maximum(actions, self._low_row), self._high_row)
        else:
            actions = actions + self.start if self._shifts else actions.copy()
        return actions.astype(self.space.dtype, copy=False).reshape(self._batch_shape)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        actions = actions.reshape(len(actions), *self.shape)
        if not self.is_continuous:
            return (actions - self.start).astype(np.int64)
        scale = np.where(self.scale > 0, self.scale, 1)
        return ((actions - self.center) / scale).astype(np.float32, copy=False)

    def sample(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Uniform random actions, in the agent's terms."""
        if self.is_continuous:
            return generator.uniform(-1, 1, (count, *self.shape)).astype(np.float32)
        return generator.integers(self.counts, size=(count, *self.shape))


@dataclass(frozen=True)
class Spaces:
    """Both sides of a task."""

    observations: Observations
    actions: Actions

    def traits(self) -> dict[str, str]:
        """What an algorithm may be unable to handle here, each with its description."""
        actions, found = self.actions, {}
        if actions.is_continuous:
            found["continuous"] = f"continuous actions, {actions.space}"
            if not actions.bounded.all():
                found["unbounded"] = f"unbounded actions, {actions.space}"
        elif actions.shape:
            found["multi_discrete"] = f"multi-discrete actions, {actions.space}"
        else:
            found["discrete"] = f"discrete actions, {actions.space}"
        if self.observations.is_image:
            found["images"] = f"image observations of shape {self.observations.space.shape}"
        return found
