"""A task's actions in an agent's terms, and both sides of the task together.

An agent acts with an index from 0, or with a flat vector in which every bounded dimension spans
-1 to 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError
from refrl.envs.masks import ActionMask
from refrl.envs.observations import Observations
from refrl.envs.records import Records, observations_of

IF_CONTINUOUS = "If they are continuous, give bounds with data.action_low and data.action_high."
HUGE = 1e30  # many environments write float32's maximum where they mean "no bound"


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
        self._native_shape = space.shape or ()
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
        if actions.dtype != self.space.dtype:
            actions = actions.astype(self.space.dtype)
        is_shaped = actions.shape[1:] == self._native_shape
        return actions if is_shaped else actions.reshape(-1, *self._native_shape)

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

    observations: Observations | Records
    actions: Actions
    mask: ActionMask | None = None

    def random_actions(
        self, generator: np.random.Generator, count: int, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """Uniform among the legal ones, in the agent's terms."""
        if self.mask is None or masks is None:
            return self.actions.sample(generator, count)
        return self.mask.sample(generator, masks).reshape(count, *self.actions.shape)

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
        images = self.observations.images
        if images:
            shapes = " and ".join(str(image.space.shape) for image in images.values())
            found["images"] = f"image observations of shape {shapes}"
        if any(image.dtype != np.uint8 for image in images.values()):
            found["float_images"] = "images of floats"
        if "observation" not in self.observations.arrays:
            names = ", ".join(key[1] for key in self.observations.arrays)
            found["structured"] = (
                f"an image inside a {type(self.observations.space).__name__} ({names})"
            )
        if self.mask:
            found["action_mask"] = f"an action mask (env.action_mask={self.mask.name})"
        return found


def make_spaces(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    settings: Mapping[str, Any],
    named: spaces.Space | None = None,
) -> Spaces:
    actions, mask = Actions(action_space), None
    if (name := settings.get("action_mask")) is not None:
        if actions.is_continuous:
            raise InputError(
                f"env.action_mask needs discrete actions, and these are {action_space}."
            )
        mask = ActionMask(str(name), actions.counts)
    size = mask.size if mask else 0
    return Spaces(
        observations_of(observation_space, settings["frame_stack"], named, size), actions, mask
    )
