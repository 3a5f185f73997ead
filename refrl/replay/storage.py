"""A ring of steps in time order, linked so that n-step returns are index arithmetic."""

import functools
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import TensorStorage

from refrl.accelerate.native.shortcuts import shortcuts
from refrl.base.transfer import Fields, fetch, is_at_hand, send
from refrl.datasets.transitions import Film
from refrl.envs.episodes import EPISODE_TOTALS
from refrl.envs.records import next_of
from refrl.replay.frames import Frames
from refrl.replay.memory import Memory, write_around
from refrl.utils.batches import leaves_of, nest

REWARD, DONE = ("next", "reward"), ("next", "done")
SPAN = "steps_to_next_obs"


class Order(Enum):
    """What is known of the order in a batch [stream, time]."""

    COLLECTED = auto()  # each stream goes on from the last such batch
    LIKELY = auto()  # so it seems, and the observations must bear it out
    OWN = auto()  # its steps may follow each other, if the observations do, but no stored step
    NONE = auto()


def stored_fields(steps: TensorDict) -> Fields:
    fields = leaves_of(steps)
    fields.pop(EPISODE_TOTALS, None)
    return fields


def _observed(fields: dict[Any, Any]) -> list[Any]:
    """The keys of the observation's arrays."""
    return sorted(key for key in fields if "observation" in (key, key[0]))


def _by_time(values: Any) -> Any:
    """From [env, time] to rows, the oldest first."""
    streams, length, *row = values.shape
    return values[0] if streams == 1 else values.swapaxes(0, 1).reshape(streams * length, *row)


@functools.lru_cache(8)
def _ones(size: int) -> list[Tensor]:
    """The counts and the weights of a plain sample, to be copied."""
    return [*map(torch.from_numpy, (np.ones((size, 1), np.int64), np.ones(size, np.float32)))]


class Steps(TensorStorage):
    """Reads and writes leaf by leaf: indexing a TensorDict costs more than a small update."""

    def __init__(
        self, capacity: int, memory: Memory, frames: dict[Any, Frames], n_step: int, gamma: float
    ) -> None:
        super().__init__(None, capacity, device=memory.device)
        self.written = 0
        self._memory, self._frames, self._n_step = memory, frames, n_step
        self._discounts = (gamma ** np.arange(n_step)).astype(np.float32)
        self._leaves: dict[Any, Tensor] = {}
        self._views: dict[Any, Any] = {}
        self._on_cpu = memory.device.type == "cpu"
        # On the CPU, NumPy indexes the same memory at a third of torch's cost.
        self._view: Callable[[Tensor], Any] = Tensor.numpy if self._on_cpu else lambda x: x
        self._linked = n_step > 1 or bool(frames)
        self._following = np.full(capacity if self._linked else 0, -1)  # the next step's slot
        self._open = np.empty(0, int)  # each stream's newest step, if its episode goes on
        self._tails: np.ndarray | None = None  # the observations that those led to, if needed
        self._spans: np.ndarray | None = None  # once a row has come that spans several steps
        self._given = 0  # rows that come from a dataset, which checkpoints leave out

    def __len__(self) -> int:
        return self._len  # TorchRL's turns Dynamo off and on again around this line

    def adopt(self, transitions: TensorDict, films: dict[Any, Film]) -> None:
        """Start with a dataset; without a copy, if nothing will be added to it."""
        fields, count = leaves_of(transitions), len(transitions)
        is_all = count == self.max_size and not self._memory.is_mapped
        for key, frames in self._frames.items():
            frames.adopt(films[key], fields["is_init"].numpy().ravel(), is_all)
        if is_all:
            self._use({key: value.to(self.device) for key, value in fields.items()})
        else:
            self._write(fields, 0)
        if self._linked:
            done = fields[DONE].numpy().ravel()
            self._following[: count - 1] = np.where(done[:-1], -1, np.arange(1, count))
        self.written = self._len = self._given = count

    def grow(self, capacity: int) -> None:
        """Before the ring has wrapped."""
        self.max_size, used = capacity, len(self)
        if self._leaves:
            self._use(
                {k: self._memory.enlarged(v, capacity, used) for k, v in self._leaves.items()}
            )
        self._following = np.resize(self._following, capacity if self._linked else 0)
        if self._spans is not None:
            self._spans = np.resize(self._spans, capacity)
        for frames in self._frames.values():
            frames.grow(capacity, used)

    def append(self, steps: TensorDict, order: Order = Order.COLLECTED) -> Tensor:
        """Store a batch [stream, time] that fits the ring, and return its slots."""
        (streams, length), given = steps.batch_size, stored_fields(steps)
        fields = fetch(given) if self._on_cpu else send([given], self.device)[0]
        numbers = np.arange(self.written, self.written + streams * length)
        slots = numbers % self.max_size
        spans = _by_time(fields.pop(SPAN)).cpu().numpy().ravel() if SPAN in fields else 1
        if self._linked:
            keys = [key for key in self._frames if self._on_cpu or is_at_hand(given[key])]
            if order != Order.COLLECTED:
                keys = [end for key in _observed(fields) for end in (key, next_of(key))]
            on_host = fetch(
                {key: (fields if self._on_cpu else given)[key] for key in ("is_init", DONE, *keys)}
            )
            seen = {key: _by_time(leaf.numpy(force=True)) for key, leaf in on_host.items()}
            starts, ends = seen["is_init"].ravel(), seen[DONE].ravel()
            if order != Order.COLLECTED:
                starts = starts | self._jumps(seen, streams, order) | (spans > 1)
                ends = ends | (spans > 1)
            previous = self._link(numbers, streams, starts, ends, order)
            for key, frames in self._frames.items():
                before, after = (_by_time(fields.pop(end)) for end in (key, next_of(key)))
                frames.add(numbers, previous, before, after, seen.get(key))
        self._note_spans(slots, spans)
        if not shortcuts.put(self._leaves, start := self.written % self.max_size, fields):
            self._write({key: _by_time(self._view(leaf)) for key, leaf in fields.items()}, start)
        self.written += len(numbers)
        self._len = min(self.written, self.max_size)
        return torch.from_numpy(slots)

    def _note_spans(self, slots: np.ndarray, spans: np.ndarray | int) -> None:
        if self._spans is None and isinstance(spans, np.ndarray) and (spans > 1).any():
            self._spans = np.ones(self.max_size, np.int64)
        if self._spans is not None:
            self._spans[slots] = spans

    def _jumps(self, seen: dict[Any, np.ndarray], streams: int, order: Order) -> np.ndarray:
        """Which rows do not begin where the one before them ended."""
        before, after = (
            np.hstack([seen[key].reshape(len(seen[key]), -1) for key in keys])
            for keys in (_observed(seen), map(next_of, _observed(seen)))
        )
        if order == Order.NONE:
            return np.ones(len(before), bool)
        tails = before[:streams]
        if order == Order.LIKELY:
            tails = tails if self._tails is None or len(self._tails) != streams else self._tails
            self._tails = after[-streams:].copy()
        return (before != np.concatenate([tails, after[:-streams]])).any(1)

    def checked(self, rows: TensorDict) -> TensorDict:
        """Rows that a script has made or sampled, with the fields that replay stores."""
        of_a_sample = {"index", "priority_weight", "td_error"} - self._leaves.keys()
        rows = rows.exclude(*of_a_sample).detach()
        if "is_init" not in rows:
            rows["is_init"] = torch.zeros(*rows.shape, 1, dtype=torch.bool, device=rows.device)
        given = {k: v.shape[rows.ndim :] for k, v in stored_fields(rows).items() if k != SPAN}
        shapes = {key: leaf.shape[1:] for key, leaf in self._leaves.items()}
        observed = {*self._frames, *(_observed(shapes | given) or ["observation"])}
        needed = {
            *observed,
            *map(next_of, observed),
            "action",
            REWARD,
            DONE,
            ("next", "terminated"),
            *shapes,
        }
        if odd := needed ^ given.keys() if shapes else needed - given.keys():
            raise KeyError(f"These rows and those in replay differ in the fields {odd}.")
        shapes |= dict.fromkeys([REWARD, DONE, ("next", "terminated")], torch.Size([1]))
        for key, shape in shapes.items():
            if given[key] != shape:
                raise ValueError(f"A row's {key} has shape {list(shape)}, not {list(given[key])}.")
        for key, frames in self._frames.items():
            frames.refuse_jumps(
                *(rows[end].flatten(0, rows.ndim - 1) for end in (key, next_of(key)))
            )
        return rows

    def set(self, cursor: Any, data: TensorDict, **options: Any) -> None:
        """`replay[index] = rows`."""
        if self._linked:
            raise NotImplementedError(
                "With n-step returns or images, a stored row cannot be replaced: its neighbours "
                "depend on it. Add rows with extend()."
            )
        slots, fields = (
            torch.arange(len(self))[cursor].flatten(),
            stored_fields(self.checked(data.reshape(-1))),
        )
        self._note_spans(
            slots.numpy(), fields.pop(SPAN).cpu().numpy().ravel() if SPAN in fields else 1
        )
        for key, value in fields.items():
            self._leaves[key][slots] = value.to(self.device)

    def _empty(self) -> None:
        self.written = self._len = self._given = 0
        self._open, self._tails, self._spans = self._open[:0], None, None

    def _link(
        self, numbers: np.ndarray, streams: int, starts: np.ndarray, ends: np.ndarray, order: Order
    ) -> np.ndarray:
        goes_on = order in (Order.COLLECTED, Order.LIKELY)
        earlier = self._open if goes_on and len(self._open) == streams else np.full(streams, -1)
        going_on = np.where(ends, -1, numbers)
        previous = np.concatenate([earlier, going_on[:-streams]])
        previous[starts] = -1
        if goes_on:
            self._open = going_on[-streams:]
        self._following[numbers % self.max_size] = -1
        kept = previous > max(-1, numbers[-1] - self.max_size)
        self._following[previous[kept] % self.max_size] = numbers[kept] % self.max_size
        return previous

    def _use(self, leaves: dict[Any, Tensor]) -> None:
        self._leaves, self.initialized = leaves, True
        self._summed = [key for key in leaves if key == REWARD or key[:2] == ("next", "info")]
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
        (where,) = send([self.locate(index.cpu())], self.device)
        return nest(self.read(where), index.shape)

    def locate(self, index: Tensor) -> Fields:
        """The part of reading that follows the links, which are on the host."""
        counts, weight = shortcuts.copies(_ones(index.shape[0]))
        if not self._linked and self._spans is None:
            return {"first": index, "counts": counts, "weight": weight}
        first = index.numpy()
        where = {"first": first, "counts": counts.numpy(), "weight": weight.numpy()}
        if self._n_step > 1:
            chain, taken = self._chain(first)
            where |= {"last": chain[:, -1], "counts": taken.sum(1, keepdims=True)}
            where |= {"chain": chain, "weights": taken * self._discounts}
        if self._spans is not None:
            where["counts"] += self._spans[first, None] - 1
        if self._frames:
            frames = next(iter(self._frames.values()))  # all images have the same history
            for end in where.keys() & {"first", "last"}:
                where[f"{end} frames"] = frames.owners(self._numbers(where[end]))
        return dict(zip(where, map(torch.from_numpy, where.values()), strict=True))

    def read(self, where: Fields) -> Fields:
        """The transitions that `locate` found. `where` is on the storage's device."""
        fields = self._gather(where["first"], where.get("last"))
        fields[SPAN] = where["counts"]
        for key in self._summed if self._n_step > 1 else ():
            values = self._leaves[key][where["chain"], 0]
            fields[key] = (values * where["weights"]).sum(1, keepdim=True)
        for key, frames in self._frames.items():
            before = frames.window(where["first frames"])
            after = frames.window(where["last frames"]) if self._n_step > 1 else before
            fields[key], fields[next_of(key)] = (
                before[:, :-1].flatten(1, 2),
                after[:, 1:].flatten(1, 2),
            )
        return fields

    def _gather(self, first: Tensor, last: Tensor | None) -> Fields:
        """The fields under `next` come from the rows `last`, if those are others."""
        if last is None and (fields := shortcuts.take(self._leaves, first)):
            return fields
        before, after, fields = self._view(first), self._view(first if last is None else last), {}
        for key, view in self._views.items():
            rows = after if key[0] == "next" else before
            fields[key] = torch.from_numpy(view.take(rows, 0)) if self._on_cpu else view[rows]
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
            "tails": self._tails,
            "spans": None if self._spans is None else self._spans[: len(self)],
            "frames": {
                key: each.state_dict(start, self.written) for key, each in self._frames.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        start = self._given = state["start"]
        if state["rows"]:
            self._write(state["rows"], start)
        self.written, self._open = state["written"], state["open"]
        self._len = min(self.written, self.max_size)
        self._following[start : len(self)] = state["following"]
        self._tails, self._spans = state.get("tails"), None
        if state.get("spans") is not None:
            self._note_spans(np.arange(len(self)), state["spans"])
        for key, frames in self._frames.items():  # format 1 had one image, without its key
            frames.load_state_dict(start, state["frames"].get(key, state["frames"]))
