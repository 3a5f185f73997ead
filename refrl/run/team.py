"""Keeps a run's processes as one: the same step, statistics and weights in all."""

import zlib

import torch
from torch import Tensor, nn

from refrl.accelerate.function import Accelerator
from refrl.base.errors import RunError
from refrl.base.signals import StopSignals
from refrl.base.world import APART, world
from refrl.run.parts import Parts
from refrl.utils.normalize import statistics_in


class Team:
    def __init__(
        self, parts: Parts, accelerator: Accelerator, signals: StopSignals, is_new: bool
    ) -> None:
        self._parts, self._accelerator, self._signals = parts, accelerator, signals
        self._eager, self._has_updated = 0, False
        for tensor in parts.weights().values() if is_new else ():
            world.broadcast_(tensor)
        self._statistics = statistics_in(parts.modules())
        self._merged = [each._snapshot() for each in self._statistics]

    def agree(self, frames: int, updates: int) -> tuple[int, bool, bool]:
        """The frames of all, and whether any has been asked to stop, or to save."""
        signals, eager, turn = self._signals, self._accelerator.eager, world.exchanges
        ours = [frames, signals.stop is not None, signals.save, len(eager) > self._eager, turn]
        frames, stop, save, fell_back, turns = world.sum_(torch.tensor(ours)).tolist()
        if turns != turn * world.size:
            raise RunError(APART)
        if stop:
            signals.ask_to_stop()
        if fell_back:
            self._fall_back()
        for i, each in enumerate(self._statistics if frames else ()):
            each._merge(self._merged[i], world.sum_)
            self._merged[i] = each._snapshot()
        if updates and not self._has_updated:  # not only at a checkpoint, which may be hours away
            self._has_updated = True
            self.verify()
        return frames, bool(stop), bool(save)

    def _fall_back(self) -> None:
        """Eager and compiled optimisers round differently, so all do as one has had to."""
        for theirs in world.gather(self._accelerator.eager):
            self._accelerator.eager |= theirs
        self._eager = len(self._accelerator.eager)
        for tensor in (*self._trained().values(), *self._parts.moments()):
            world.broadcast_(tensor)

    def _trained(self) -> dict[str, Tensor]:
        weights = self._parts.weights().items()
        return {k: w for k, w in weights if isinstance(w, nn.Parameter) or w.requires_grad}

    def verify(self) -> None:
        ours = {
            name: zlib.crc32(weight.detach().cpu().flatten().view(torch.uint8).numpy().data)
            for name, weight in self._trained().items()
        }
        first, *others = world.gather(ours)
        for rank, theirs in enumerate(others, 1):
            if odd := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
                raise RunError(
                    f"{odd[0]} differs between processes 0 and {rank}. Weights stay the same only "
                    "if refrl.descend takes every step, and nothing random or local changes them."
                )
