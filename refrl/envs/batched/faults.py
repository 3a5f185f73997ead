"""Checks that do not make the host wait for a GPU."""

import math

import torch
from torch import Tensor

from refrl.base.errors import Diverged
from refrl.base.transfer import Fields, fetch, mirror


class Faults:
    """On the CPU a fault is raised at once. On a GPU it is noted there, until `settle`."""

    def __init__(self) -> None:
        self._good: dict[tuple[type[Exception], str], Tensor] = {}

    def require(self, good: Tensor, kind: type[Exception], message: str) -> None:
        good = good.all() if good.ndim else good
        if not good.is_cpu:
            earlier = self._good.get((kind, message))
            self._good[kind, message] = good if earlier is None else good & earlier
        elif not good:
            raise kind(message)

    def require_finite(self, values: Tensor, message: str) -> None:
        total = values.sum(dtype=torch.float32)  # at a fraction of the cost of `isfinite`
        if not (total.is_cpu and math.isfinite(total.item())):
            self.require(total.isfinite(), Diverged, message)

    def settle(self, needed_on_host: Fields) -> None:
        """One copy brings the verdicts, and those fields for any later `fetch`."""
        noted, self._good = self._good, {}
        if noted:
            verdicts = {None: torch.stack(list(noted.values()))}
            mirror(needed_on_host | verdicts)
            for (kind, message), good in zip(noted, fetch(verdicts)[None].tolist(), strict=True):
                if not good:
                    raise kind(message)
