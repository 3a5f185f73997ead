"""The means of what a script logs between two rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refrl.base.errors import Diverged

MAX_PENDING = 100_000  # calls; each holds 512 bytes of the GPU
MEDIA = ("histogram/", "image/")


def _copy_of(value: Any) -> Tensor:
    return value.detach().clone() if isinstance(value, Tensor) else torch.tensor(np.array(value))


class Averages:
    """Means since the last row. Values on a GPU stay there until then, so logging never waits."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}
        self.media: dict[str, Tensor] = {}  # the last of each histogram and image
        self._pending: list[tuple[list[str], Tensor, int]] = []

    def add(self, metrics: Mapping[str, Any], step: int) -> None:
        away = {}
        for name, value in metrics.items():
            if name.startswith(MEDIA):
                value = self.media[name] = _copy_of(value)
            if isinstance(value, Tensor):
                if value.ndim:
                    value = value.float().mean()
                if not value.is_cpu:
                    away[name] = value.detach()
                    continue
                value = value.item()
            self._add(name, value, step)
        if away:
            self._pending.append((list(away), torch.stack(list(away.values())), step))
            if len(self._pending) > MAX_PENDING:
                self._read_pending()

    def add_sums(self, sums: Mapping[str, float], count: int) -> None:
        """Each is the sum of `count` values."""
        for name, total in sums.items():
            entry = self._sums.setdefault(name, [0.0, 0])
            entry[:] = entry[0] + total, entry[1] + count

    def _add(self, name: str, value: float, step: int) -> None:
        if not math.isfinite(value) and "loss" in name:
            raise Diverged(f"{name} is not finite after step {step}")
        entry = self._sums.get(name) or self._sums.setdefault(name, [0.0, 0])
        entry[0] += float(value)
        entry[1] += 1

    def _read_pending(self) -> None:
        pending, self._pending = self._pending, []
        values = iter(torch.cat([each for _, each, _ in pending]).tolist() if pending else ())
        for names, _, step in pending:
            for name in names:
                self._add(name, next(values), step)

    def pop(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in self.state_dict().items()}
        self._sums = {}
        return means

    def state_dict(self) -> dict[str, list[float]]:
        self._read_pending()
        return self._sums

    def load_state_dict(self, state: dict[str, list[float]]) -> None:
        self._sums = state
