"""Keeps each image once, and rebuilds the stacks that the agent saw."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from refrl.datasets.transitions import Film
from refrl.envs.observations import Observations
from refrl.replay.memory import Memory, write_around

FEW = 32  # frames


class Frames:
    """Steps are known by their number, counted from the first that was ever stored.

    A step owns the newest frame of its next observation. All older frames belong to the steps
    before it, back to the first of its episode, whose observation is kept on the side, in
    `_firsts`. That step's `_previous` is -1 - (2 place + whole): the place of the observation's
    newest frame there, and whether its whole stack is kept or only repeats that frame.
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
        self._previous = np.zeros(self._size, np.int64)
        self._firsts, self._used = self._frames[:0].clone(), 0

    def adopt(self, film: Film, is_init: np.ndarray, is_all: bool) -> None:
        """Start with a dataset; without a copy, if that `is_all` there will be."""
        device, numbers = self._frames.device, np.arange(len(is_init))
        if is_all:
            self._size, self._frames = len(numbers), self._frames[:0].clone()  # free it first
            self._frames = film.successors.to(device)
        else:
            self._frames[: len(numbers)] = film.successors
        self._previous[numbers] = np.where(is_init, 1 - 2 * is_init.cumsum(), numbers - 1)
        self._firsts, self._used = film.firsts.to(device), len(film.firsts)

    def grow(self, capacity: int, written: int) -> None:
        """Before the ring has wrapped."""
        self._size = capacity + self._stack * self._streams
        self._frames = self._memory.enlarged(self._frames, self._size, written)
        self._previous = np.pad(self._previous, (0, self._size - len(self._previous)))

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
        on_host: np.ndarray | None,
    ) -> None:
        """`on_host` is `observation` too, if that can be read without a copy from a GPU."""
        write_around(self._frames, numbers[0] % self._size, successor[:, -self._channels :])
        # Added rows lie between. The ring would lose this history while the step is still in it.
        previous = np.where(numbers - previous > self._streams, -1, previous)
        self._previous[numbers % self._size] = np.maximum(previous, 0)
        if not len(rows := np.flatnonzero(previous < 0)):
            return
        whole = np.full(len(rows), self._stack > 1)
        if on_host is not None:  # a stack repeats its frame, unless stored from mid-episode
            seen = on_host[rows].reshape(len(rows), self._stack, -1)
            whole = (seen != seen[:, -1:]).any((1, 2))
        row, frame = np.nonzero(whole[:, None] | (np.arange(self._stack) == self._stack - 1))
        frames = observation.reshape(-1, *self._frames.shape[1:])
        picks = rows[row] * self._stack + frame
        # A list of places would be one more copy to a GPU.
        few = torch.stack([frames[i] for i in picks.tolist()]) if len(picks) <= FEW else None
        self._keep(numbers[rows], frames[torch.from_numpy(picks)] if few is None else few, whole)

    def _keep(self, numbers: np.ndarray, frames: Tensor, whole: np.ndarray) -> None:
        if self._used + len(frames) > len(self._firsts):
            self._make_room(len(frames))
        places = self._used - 1 + np.where(whole, self._stack, 1).cumsum()
        self._previous[numbers % self._size] = -1 - (2 * places + whole)
        self._firsts[self._used : self._used + len(frames)] = frames
        self._used += len(frames)

    def _make_room(self, count: int) -> None:
        """The ring has dropped the steps of the oldest."""
        starts = self._previous < 0
        place, whole = divmod(int(-1 - self._previous[starts].max(initial=-1 - 2 * self._used)), 2)
        oldest = place - whole * (self._stack - 1)
        kept = self._firsts[oldest : self._used]
        self._firsts = kept.new_empty((len(kept) + count) * 5 // 4, *kept.shape[1:])
        self._firsts[: len(kept)], self._used = kept, len(kept)
        self._previous[starts] += 2 * oldest

    def owners(self, numbers: np.ndarray) -> np.ndarray:
        """The steps that own the `stack + 1` frames around each step, or -1 - a first's place."""
        history = [numbers]
        for _ in range(self._stack):
            last = history[-1]
            older_first = last + 2 * ((-1 - last) % 2)
            history.append(np.where(last < 0, older_first, self._previous[last % self._size]))
        owners = np.stack(history[::-1], 1)
        return np.where(owners < 0, owners // 2, owners)

    def window(self, owners: Tensor) -> Tensor:
        """Those frames: [:, :-1] before each step and [:, 1:] after it."""
        flat = owners.flatten()
        window = self._frames.index_select(0, flat % self._size)
        if window.is_cpu:
            window[flat < 0] = self._firsts[-1 - flat[flat < 0]]
        else:  # where indexing by flags would be a wait
            firsts = self._firsts.index_select(0, (-1 - flat).clamp(min=0))
            window = torch.where(flat.view(-1, 1, 1, 1) < 0, firsts, window)
        return window.unflatten(0, owners.shape)

    def state_dict(self, start: int, written: int) -> dict[str, Any]:
        """Without the frames before `start`, which are a dataset's."""
        return {
            "frames": self._frames[start:written],
            "previous": self._previous[:written],
            "firsts": self._firsts[: self._used],
        }

    def load_state_dict(self, start: int, state: dict[str, Any]) -> None:
        self._frames[start : start + len(state["frames"])] = state["frames"]
        self._previous[: len(state["previous"])] = state["previous"]
        firsts = state["firsts"]
        if isinstance(firsts, Tensor):
            self._firsts, self._used = firsts.to(self._frames.device, copy=True), len(firsts)
        elif firsts:  # format 1 has them by the steps' numbers
            self._previous.clip(min=0, out=self._previous)
            self._firsts, self._used, numbers = self._firsts[:0], 0, sorted(firsts)
            whole = np.array([len(firsts[number]) > 1 for number in numbers])
            self._keep(np.array(numbers), torch.cat([firsts[n] for n in numbers]), whole)
