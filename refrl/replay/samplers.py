"""Samplers for TorchRL's replay buffers, each with a random stream of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrl.data.replay_buffers import Sampler

from refrl.accelerate.native.shortcuts import shortcuts

FAN_OUT = 32  # NumPy's cost is per level, so the tree is wide and shallow
LEAST_ERROR = 1e-6  # so that no step becomes impossible to draw


class Uniform(Sampler):
    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__()
        self._generator = generator

    def sample(self, storage: Any, batch_size: int) -> tuple[torch.Tensor, dict[str, Any]]:
        index = shortcuts.integers(self._generator.bit_generator.capsule, len(storage), batch_size)
        if index is None:
            index = torch.from_numpy(self._generator.integers(len(storage), size=batch_size))
        return index, {}

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self._generator.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._generator.bit_generator.state = state["generator"]

    def dumps(self, path: Path) -> None:
        raise NotImplementedError("Save this sampler with state_dict().")

    loads = dumps

    def _empty(self) -> None:
        """There is nothing to forget."""


class Prioritized(Uniform):
    """Proportional prioritisation (Schaul et al., 2016) on a sum tree, with no C++ extension."""

    def __init__(
        self, generator: np.random.Generator, capacity: int, alpha: float, beta: float
    ) -> None:
        super().__init__(generator)
        self.alpha, self.beta, self._capacity = alpha, beta, capacity
        self._empty()

    def _empty(self) -> None:
        self._highest, self._filled = 1.0, 0
        self._levels: list[np.ndarray] = []  # the leaves first; each as rows of siblings
        count = self._capacity
        while not self._levels or count > 1:
            count = -(-count // FAN_OUT)
            self._levels.append(np.zeros((count, FAN_OUT)))

    def _set(self, nodes: np.ndarray, values: np.ndarray | float) -> None:
        for level in self._levels:  # parents are summed afresh, so no rounding error builds up
            level.ravel()[nodes] = values
            nodes = nodes // FAN_OUT
            if len(nodes) > len(level):
                nodes = np.arange(len(level))
            values = level[nodes].sum(1)

    def extend(self, index: Any) -> None:
        """New steps get the highest priority so far, so that each is soon replayed."""
        slots = np.asarray(index).ravel()
        self._filled = max(self._filled, int(slots.max()) + 1)
        self._set(slots, self._highest)

    add = extend

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        errors = torch.as_tensor(priority).numpy(force=True).astype(np.float64).ravel()
        if np.isfinite(errors).all():  # otherwise the loss is about to stop the run
            values = (np.abs(errors) + LEAST_ERROR) ** self.alpha
            self._highest = max(self._highest, float(values.max()))
            slots = torch.as_tensor(index).numpy(force=True).ravel()
            stored = (slots >= 0) & (slots < self._filled)  # no other slot may ever be drawn
            self._set(slots[stored], values[stored] if len(values) > 1 else values)

    def sample(self, storage: Any, batch_size: int) -> tuple[torch.Tensor, dict[str, Any]]:
        rows = np.arange(batch_size)
        # One draw from each of `batch_size` equal shares of the total, as in the paper.
        mass = (rows + self._generator.random(batch_size)) / batch_size * self._levels[-1].sum()
        nodes = np.zeros(batch_size, np.int64)
        for level in reversed(self._levels):
            sums = level[nodes].cumsum(1)
            mass = np.minimum(mass, np.nextafter(sums[:, -1], 0))  # never past the last child
            child = (sums > mass[:, None]).argmax(1)
            mass -= np.where(child > 0, sums[rows, child - 1], 0)
            nodes = nodes * FAN_OUT + child
        priorities = self._levels[0].ravel()[nodes]
        weights = (priorities.min() / priorities) ** self.beta  # (N P)^-beta over its largest
        return torch.from_numpy(nodes), {"priority_weight": torch.from_numpy(weights).float()}

    def state_dict(self) -> dict[str, Any]:
        priorities = self._levels[0].ravel()[: self._filled].copy()
        return super().state_dict() | {"priorities": priorities, "highest": self._highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._empty()
        self._highest, self._filled = state["highest"], len(state["priorities"])
        self._set(np.arange(self._filled), state["priorities"])
