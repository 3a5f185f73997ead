"""Keeps each image once, and rebuilds the stacks that the agent saw."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from refrl.base.transfer import fetch
from refrl.datasets.transitions import Film
from refrl.envs.observations import Observations
from refrl.replay.memory import Memory, write_around


class Frames:
    """Steps are known by their number, counted from the first that was ever stored.

    A step owns the newest frame of its next observation. All older frames belong to the steps
    before it, back to the first of its episode, whose observation is kept on the side.
    """

    def __init__(
        self, observations: Observations, capacity: int, streams: int, memory: Memory
    ) -> None:
        self._stack, self._channels = observations.stack, observations.frame_shape[0]
        self._streams, self._memory = streams, memory
        # Longer than the buffer, so that its oldest steps still find their history.
        self._size = capacity + self._stack * streams
        dtype = torch.from_numpy(np.empty(0, observations.dtype)).dtype
        self._frames = memory.empty((self._size, *observations.frame_shape), dtype)
        self._previous = np.full(self._size, -1)
        self._firsts: dict[int, Tensor] = {}

    def adopt(self, film: Film, is_init: np.ndarray, is_all: bool) -> None:
        """Start with a dataset; without a copy, if that `is_all` there will be."""
        device, numbers = self._frames.device, np.arange(len(is_init))
        if is_all:
            self._size, self._frames = len(numbers), self._frames[:0].clone()  # free it first
            self._frames = film.successors.to(device)
        else:
            self._frames[: len(numbers)] = film.successors
        self._previous[numbers] = np.where(is_init, -1, numbers - 1)
        firsts = film.firsts.to(device).split(1)
        self._firsts = dict(zip(numbers[is_init].tolist(), firsts, strict=True))

    def grow(self, capacity: int, written: int) -> None:
        """Before the ring has wrapped."""
        self._size = capacity + self._stack * self._streams
        self._frames = self._memory.enlarged(self._frames, self._size, written)
        self._previous = np.resize(self._previous, self._size)

    def refuse_jumps(self, observation: Tensor, successor: Tensor) -> None:
        if not observation[:, self._channels :].equal(successor[:, : -self._channels]):
            raise ValueError(
                "Replay keeps each image once, so a row's next stack must be its stack moved on "
                "by one frame. These are not: they may be a sample that spans several steps."
            )

    def add(
        self,
        numbers: np.ndarray,
        previous: np.ndarray,
        observation: Tensor,
        successor: Tensor,
        on_host: np.ndarray,
    ) -> None:
        """`on_host` is `observation` too, and can be read without waiting for a GPU."""
        write_around(self._frames, numbers[0] % self._size, successor[:, -self._channels :])
        # Added rows lie between. The ring would lose this history while the step is still in it.
        previous = np.where(numbers - previous > self._streams, -1, previous)
        self._previous[numbers % self._size] = previous
        for row, number in enumerate(numbers.tolist()):
            self._firsts.pop(number - self._size, None)
            if previous[row] < 0:
                first = observation[row].unflatten(0, (self._stack, -1))
                seen = on_host[row].reshape(first.shape)
                is_padded = (seen == seen[-1]).all()  # unless stored from mid-episode
                self._firsts[number] = (first[-1:] if is_padded else first).clone()

    def owners(self, numbers: np.ndarray) -> np.ndarray:
        """The steps that own the `stack + 1` frames around each step; -1 before an episode."""
        history = [numbers]
        for _ in range(self._stack):
            history.append(np.where(history[-1] < 0, -1, self._previous[history[-1] % self._size]))
        return np.stack(history[::-1], 1)

    def window(self, owners: Tensor) -> Tensor:
        """Those frames: [:, :-1] before each step and [:, 1:] after it."""
        window = self._frames.index_select(0, owners.flatten() % self._size)
        window, numbers = window.unflatten(0, owners.shape), fetch({0: owners})[0].numpy()
        for row in np.flatnonzero(numbers[:, 0] < 0):
            missing = int((numbers[row] < 0).sum())
            window[row, :missing] = self._firsts[int(numbers[row, missing])][-missing:]
        return window

    def state_dict(self, start: int, written: int) -> dict[str, Any]:
        """Without the frames before `start`, which are a dataset's."""
        return {
            "frames": self._frames[start:written],
            "previous": self._previous[:written],
            "firsts": dict(self._firsts),
        }

    def load_state_dict(self, start: int, state: dict[str, Any]) -> None:
        self._frames[start : start + len(state["frames"])] = state["frames"]
        self._previous[: len(state["previous"])] = state["previous"]
        device = self._frames.device
        self._firsts = {n: first.to(device, copy=True) for n, first in state["firsts"].items()}
