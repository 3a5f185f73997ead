"""A ring of steps in time order, linked so that n-step returns are index arithmetic."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import TensorStorage

from refrl.base.transfer import Fields, fetch, send
from refrl.envs.collector import EPISODE_TOTALS
from refrl.replay.frames import Frames
from refrl.replay.memory import Memory, write_around
from refrl.utils.batches import leaves_of, nest

REWARD, DONE = ("next", "reward"), ("next", "done")
OBSERVATIONS = ("observation", ("next", "observation"))


def stored_fields(steps: TensorDict) -> Fields:
    fields = leaves_of(steps)
    fields.pop(EPISODE_TOTALS, None)
    return fields


def _by_time(values: Any) -> Any:
    """From [env, time] to rows, the oldest first."""
    return values[0] if len(values) == 1 else values.swapaxes(0, 1).reshape(-1, *values.shape[2:])


def _take(array: Any, rows: Any) -> Tensor:
    return torch.from_numpy(array.take(rows, 0))


class Steps(TensorStorage):
    """Reads and writes leaf by leaf: indexing a TensorDict costs more than a small update."""

    def __init__(
        self, capacity: int, memory: Memory, frames: Frames | None, n_step: int, gamma: float
    ) -> None:
        super().__init__(None, capacity, device=memory.device)
        self.written = 0
        self._memory, self._frames, self._n_step = memory, frames, n_step
        self._discounts = (gamma ** np.arange(n_step)).astype(np.float32)
        self._leaves: dict[Any, Tensor] = {}
        self._views: dict[Any, Any] = {}
        self._on_cpu = memory.device.type == "cpu"
        self._linked = n_step > 1 or frames is not None
        self._following = np.full(capacity if self._linked else 0, -1)  # the next step's slot
        self._open = np.empty(0, int)  # each stream's newest step, if its episode goes on
        self._given = 0  # rows that come from a dataset, which checkpoints leave out

    def adopt(self, transitions: TensorDict) -> None:
        """Start with a dataset; without a copy, if nothing will be added to it."""
        fields, count = leaves_of(transitions), len(transitions)
        if count == self.max_size and not self._memory.is_mapped:
            self._use({key: value.to(self.device) for key, value in fields.items()})
        else:
            self._write(fields, 0)
        if self._linked:
            done = fields[DONE].numpy().ravel()
            self._following[: count - 1] = np.where(done[:-1], -1, np.arange(1, count))
        self.written = self._len = self._given = count

    def append(self, steps: TensorDict) -> Tensor:
        """Store a batch [env, time] that fits the ring, and return its slots."""
        streams, given = len(steps), stored_fields(steps)
        placed = fetch(given) if self._on_cpu else send([given], self.device)[0]
        fields = {key: _by_time(self._view(leaf)) for key, leaf in placed.items()}
        numbers = np.arange(self.written, self.written + steps.numel())
        if self._linked:
            keys = ["is_init", DONE, "observation"] if self._frames else ["is_init", DONE]
            on_host = fetch({key: placed[key] for key in keys}).values()
            is_init, done, *seen = (_by_time(leaf.numpy(force=True)) for leaf in on_host)
            previous = self._link(numbers, streams, is_init.ravel(), done.ravel())
            if self._frames:
                before, after = (torch.as_tensor(fields.pop(key)) for key in OBSERVATIONS)
                self._frames.add(numbers, previous, before, after, seen[0])
        self._write(fields, self.written % self.max_size)
        self.written += len(numbers)
        self._len = min(self.written, self.max_size)
        return torch.from_numpy(numbers % self.max_size)

    def as_stream(self, rows: TensorDict, allowed: bool = True) -> TensorDict:
        """Single rows, such as a sample's, as a batch that `append` takes."""
        if self._linked or not allowed:
            raise NotImplementedError(
                "With n-step returns, images or reward.densify, replay takes only batches "
                "[env, time]: a single row does not say which step follows it."
            )
        rows = rows.exclude("index", "priority_weight", "steps_to_next_obs").reshape(1, -1)
        if self._leaves and (odd := stored_fields(rows).keys() ^ self._leaves.keys()):
            raise KeyError(f"These rows and those in replay differ in the fields {odd}.")
        return rows

    def set(self, cursor: Any, data: TensorDict, **options: Any) -> None:
        """`replay[index] = rows`."""
        slots = torch.arange(len(self))[cursor].flatten()
        for key, value in stored_fields(self.as_stream(data)).items():
            self._leaves[key][slots] = value[0].to(self.device)

    def _empty(self) -> None:
        self.written = self._len = self._given = 0
        self._open = self._open[:0]

    def _link(
        self, numbers: np.ndarray, streams: int, is_init: np.ndarray, done: np.ndarray
    ) -> np.ndarray:
        if len(self._open) != streams:
            self._open = np.full(streams, -1)
        going_on = np.where(done, -1, numbers)
        previous = np.concatenate([self._open, going_on[:-streams]])
        previous[is_init] = -1
        self._open = going_on[-streams:]
        self._following[numbers % self.max_size] = -1
        kept = previous > max(-1, numbers[-1] - self.max_size)
        self._following[previous[kept] % self.max_size] = numbers[kept] % self.max_size
        return previous

    def _view(self, tensor: Tensor) -> Any:
        """On the CPU, NumPy indexes the same memory at a third of torch's cost."""
        return tensor.numpy() if self._on_cpu else tensor

    def _use(self, leaves: dict[Any, Tensor]) -> None:
        self._leaves, self.initialized = leaves, True
        self._views = {key: self._view(leaf) for key, leaf in leaves.items()}
        self._storage = nest(leaves, [self.max_size])

    def _write(self, fields: dict[Any, Any], start: int) -> None:
        for key in fields.keys() - self._leaves.keys() if len(fields) > len(self._leaves) else ():
            example = torch.as_tensor(fields[key])
            leaf = self._memory.empty((self.max_size, *example.shape[1:]), example.dtype)
            leaf[: len(self)] = 0  # a field that the policy adds, but the dataset lacks
            self._use(dict(sorted((self._leaves | {key: leaf}).items(), key=lambda kv: str(kv[0]))))
        for key, value in fields.items():
            write_around(self._views[key], start, value)

    def get(self, index: Any) -> TensorDict:
        """Whole transitions, whose `next` is `steps_to_next_obs` steps on."""
        if not (isinstance(index, Tensor) and index.ndim == 1):
            slots = torch.arange(len(self))[index]
            return self.get(slots.flatten()).reshape(slots.shape)
        (where,) = send([self.locate(index.numpy(force=True))], self.device)
        return nest(self.read(where), index.shape)

    def locate(self, first: np.ndarray) -> Fields:
        """The part of reading that follows the links, which are on the host."""
        where = {"first": first, "counts": np.ones((len(first), 1), np.int64)}
        if self._n_step > 1:
            chain, taken = self._chain(first)
            where |= {"last": chain[:, -1], "counts": taken.sum(1, keepdims=True)}
            where |= {"chain": chain, "weights": taken * self._discounts}
        if self._frames:
            for end in where.keys() & {"first", "last"}:
                where[f"{end} frames"] = self._frames.owners(self._numbers(where[end]))
        return dict(zip(where, map(torch.from_numpy, where.values()), strict=True))

    def read(self, where: Fields) -> Fields:
        """The transitions that `locate` found. `where` is on the storage's device."""
        first, last = self._view(where["first"]), self._view(where.get("last", where["first"]))
        take = _take if self._on_cpu else Tensor.__getitem__
        fields = {
            key: take(view, last if key[0] == "next" else first)
            for key, view in self._views.items()
        }
        fields["steps_to_next_obs"] = where["counts"]
        if self._n_step > 1:
            rewards = self._leaves[REWARD][where["chain"], 0]
            fields[REWARD] = (rewards * where["weights"]).sum(1, keepdim=True)
        if self._frames:
            before = self._frames.window(where["first frames"])
            after = self._frames.window(where["last frames"]) if self._n_step > 1 else before
            fields["observation"] = before[:, :-1].flatten(1, 2)
            fields["next", "observation"] = after[:, 1:].flatten(1, 2)
        return fields

    def _chain(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next n slots, stopping at an episode's end or the newest step; and which are real."""
        chain = np.repeat(slots[:, None], self._n_step, 1)
        taken = np.ones(chain.shape, bool)
        for k in range(1, self._n_step):
            following = self._following[chain[:, k - 1]]
            taken[:, k] = following >= 0
            chain[:, k] = np.where(taken[:, k], following, chain[:, k - 1])
        return chain, taken

    def _numbers(self, slots: np.ndarray) -> np.ndarray:
        return slots + (self.written - 1 - slots) // self.max_size * self.max_size

    def state_dict(self) -> dict[str, Any]:
        start = self._given if self.written <= self.max_size else 0
        return {
            "written": self.written,
            "start": start,
            "rows": {key: leaf[start : len(self)] for key, leaf in self._leaves.items()},
            "following": self._following[start : len(self)],
            "open": self._open,
            "frames": self._frames and self._frames.state_dict(self.written),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        start = self._given = state["start"]
        if state["rows"]:
            self._write(state["rows"], start)
        self.written, self._open = state["written"], state["open"]
        self._len = min(self.written, self.max_size)
        self._following[start : len(self)] = state["following"]
        if self._frames:
            self._frames.load_state_dict(state["frames"])
