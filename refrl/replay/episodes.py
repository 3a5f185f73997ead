"""Holds steps back until their episode is whole."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from refrl.base.errors import RunError
from refrl.base.transfer import fetch
from refrl.replay.storage import DONE, stored_fields
from refrl.utils.batches import leaves_of, nest

Arrays = dict[Any, np.ndarray]


class EpisodeHold:
    """Keeps each environment's steps until its episode ends, so that no batch boundary cuts it."""

    _held: Arrays
    _starts: np.ndarray
    _end: int

    def __init__(self, longest: int = 1_000_000) -> None:
        self._longest = longest
        self.load_state_dict({})

    def release(self, steps: TensorDict) -> list[TensorDict]:
        """The episodes that a batch [env, time] completes, each [time] and on the CPU."""
        fields = {key: leaf.numpy(force=True) for key, leaf in fetch(stored_fields(steps)).items()}
        count, length = steps.shape
        if count > len(self._starts):
            self._lay_out(self.state_dict(), fields, count)
        if self._end + length > self._held[DONE].shape[1]:
            self._make_room(length)
        begin, self._end = self._end, self._end + length
        for key, values in fields.items():
            self._held[key][:count, begin : self._end] = values
        # A resume, or a gap, may also have cut an episode short just before this batch.
        ends = np.zeros((len(self._starts), 1 + length), np.bool_)
        ends[:, 0] = self._starts < begin
        ends[:count, 0] &= fields["is_init"][:, 0, 0]
        ends[:count, 1:] = fields[DONE][..., 0]
        episodes = []
        for env, offset in np.argwhere(ends).tolist():
            episodes.append(self._episode(env, begin + offset))
            self._starts[env] = begin + offset
        self._starts[count:] = self._end
        return episodes

    def _episode(self, env: int, stop: int) -> TensorDict:
        start = self._starts[env]
        fields = {key: torch.tensor(held[env, start:stop]) for key, held in self._held.items()}
        return nest(fields, [stop - start])

    def _make_room(self, length: int) -> None:
        oldest = self._starts.min()
        if (kept := self._end - oldest) > self._longest:
            raise RunError(
                "Steps are held until their episode ends, but this one is longer than "
                "the replay buffer. Set env.max_episode_steps."
            )
        for key, held in self._held.items():
            self._held[key] = np.empty(
                (len(held), 2 * (kept + length), *held.shape[2:]), held.dtype
            )
            self._held[key][:, :kept] = held[:, oldest : self._end]
        self._starts, self._end = self._starts - oldest, kept

    def _lay_out(self, episodes: dict[int, Any], like: Arrays, count: int) -> None:
        """The episodes in progress all reach up to `_end`."""
        self._end = max([len(steps["action"]) for steps in episodes.values()], default=0)
        self._starts = np.full(count, self._end)
        self._held = {
            k: np.empty((count, self._end, *v.shape[2:]), v.dtype) for k, v in like.items()
        }
        for env, steps in episodes.items():
            self._starts[env] -= len(steps["action"])
            for key, leaf in leaves_of(steps).items():
                self._held[key][env, self._starts[env] :] = leaf.numpy()

    def state_dict(self) -> dict[int, Any]:
        going_on = np.flatnonzero(self._starts < self._end).tolist()
        return {env: self._episode(env, self._end).to_dict() for env in going_on}

    def load_state_dict(self, state: dict[int, Any]) -> None:
        first = leaves_of(next(iter(state.values()), {}))
        like = {key: leaf.numpy()[None] for key, leaf in first.items()}
        self._lay_out(state, like, max(state, default=-1) + 1)
