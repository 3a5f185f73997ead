"""From steps of all copies to batches [env, time] of real transitions."""

import torch
from torch import Tensor

from refrl.base.transfer import Fields
from refrl.envs.batched.copies import Copies
from refrl.envs.episodes import EPISODE_TOTALS, LENGTH
from refrl.utils.batches import rows_of


class Rollout:
    """For a simulator whose every step is a transition of every copy."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._written = capacity, 0
        self._ring: Fields = {}
        self._rows: dict[object, tuple[Tensor, ...]] = {}

    def add(self, fields: Fields) -> None:
        if not self._ring:
            self._ring = {k: v.new_empty(self._capacity, *v.shape) for k, v in fields.items()}
            self._rows = {key: ring.unbind() for key, ring in self._ring.items()}
        row = self._written % self._capacity
        for key, value in fields.items():
            self._rows[key][row].copy_(value)
        self._written += 1

    def holds(self, length: int) -> bool:
        return self._written >= length

    def take(self, length: int) -> Fields:
        self._written = 0
        return {
            key: ring[:length].transpose(0, 1).clone(memory_format=torch.contiguous_format)
            for key, ring in self._ring.items()
        }


class LaggingRollout(Rollout):
    """For one that spends a step on each reset, so that copies with fewer resets get ahead.

    Each may carry up to `lead` transitions into the next batch. With none, as on-policy learning
    needs, the surplus is left out.
    """

    def __init__(self, copies: Copies, length: int, lead: int) -> None:
        super().__init__(2 * (length + lead + 1))  # at worst every other step is a reset
        self._copies, self._lead, self._steps = copies, lead, 0
        self._envs = torch.arange(copies.count, device=copies.device)[:, None]
        # For each copy, a ring of the rows that hold its transitions.
        self._wrap = (1 << self._capacity.bit_length()) - 1
        self._places = self._envs.new_zeros(self._wrap + 1, copies.count)
        self._head, self._tail = torch.zeros_like(self._envs), torch.zeros_like(self._envs)
        self._skipped = self._head > 0

    def add(self, fields: Fields) -> None:
        self._places.scatter_(0, (self._tail & self._wrap).T, self._written % self._capacity)
        self._tail += self._copies.real[:, None]
        self._steps += 1
        super().add(fields)

    def holds(self, length: int) -> bool:
        return self._steps >= length and bool((self._tail - self._head).min() >= length)

    def _read(self, keys: list[object], offsets: Tensor) -> Fields:
        places = self._places.T.gather(1, (self._head + offsets) & self._wrap)
        rows = (places * len(places) + self._envs).flatten()
        taken = {key: rows_of(self._ring[key].flatten(0, 1), rows) for key in keys}
        return {key: value.unflatten(0, places.shape) for key, value in taken.items()}

    def take(self, length: int) -> Fields:
        offsets = torch.arange(length, device=self._envs.device)
        fields = self._read(list(self._ring), offsets)
        self._head += length
        ahead = self._tail - self._head
        if self._lead:  # replay must not link a transition to one before a gap
            fields["is_init"][:, 0] |= self._skipped
            self._skipped = ahead > self._lead
            self._head += (ahead - self._lead // 2) * self._skipped
        else:
            if surplus := self._steps - length:
                left_out = self._read([EPISODE_TOTALS], offsets[:surplus])[EPISODE_TOTALS]
                _report(fields[EPISODE_TOTALS], left_out * (offsets[:surplus] < ahead)[..., None])
            self._head, self._written = self._tail.zero_().clone(), 0
        self._steps = 0
        return fields


def _report(totals: Tensor, left_out: Tensor) -> None:
    """Episodes that end in the surplus take free places, or long ones would count too seldom."""
    free = (totals[..., LENGTH] > 0).byte().argsort(stable=True)
    places = free.gather(1, ((left_out[..., LENGTH] > 0).cumsum(1) - 1).clamp(min=0))
    totals.scatter_add_(1, places[..., None].expand_as(left_out), left_out)
