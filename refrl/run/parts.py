"""The stateful parts of a run: saving them, restoring them, and noticing a forgotten one."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from refrl.base.errors import Diverged, InputError, RunError, say
from refrl.utils.normalize import loosen_statistics
from refrl.utils.optim import move_to_parameters, parameters_of


def _optimizers_in(name: str, module: nn.Module) -> Iterator[tuple[str, Optimizer]]:
    for prefix, child in module.named_modules(prefix=name):
        for attribute, value in vars(child).items():
            if isinstance(value, Optimizer):
                yield f"{prefix}.{attribute}", value


def _state_of(part: Any) -> Any:
    return part if isinstance(part, Tensor) else part.state_dict()


def _shapes(weights: dict[str, Tensor]) -> str:
    matrices = [f"{name} {list(w.shape)}" for name, w in weights.items() if w.ndim > 1]
    return ", ".join([*matrices[:2], "..."])


class Parts:
    def __init__(self) -> None:
        self._given: dict[str, Any] = {}
        self._stepped: set[Optimizer] = set()  # that were not tracked when they did
        self._tracked: WeakSet[Optimizer] = WeakSet()
        self._hook = register_optimizer_step_post_hook(lambda each, *_: self._note_step(each))

    def _note_step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._tracked and optimizer not in self._stepped:
            is_part = any(part is optimizer for part in self.parts.values())
            (self._tracked if is_part else self._stepped).add(optimizer)

    def add(self, parts: dict[str, Any]) -> None:
        for name, part in parts.items():
            if not isinstance(part, Tensor) and not hasattr(part, "load_state_dict"):
                raise RunError(
                    f"run.track({name}=...) needs a tensor, or a part with a state_dict."
                )
            self._given[name] = part
        self._place_optimizers()

    @property
    def parts(self) -> dict[str, Any]:
        """A module brings along the optimisers among its attributes, which a reset may replace."""
        parts: dict[str, Any] = {}
        for name, part in self._given.items():
            parts[name] = part
            if isinstance(part, nn.Module):
                parts.update(_optimizers_in(name, part))
        return parts

    def _place_optimizers(self) -> None:
        for part in self.parts.values():
            if isinstance(part, Optimizer):
                move_to_parameters(part)

    def weights(self) -> dict[str, Tensor]:
        weights = {name: part for name, part in self.parts.items() if isinstance(part, Tensor)}
        for name, part in self.parts.items():
            if isinstance(part, nn.Module):
                weights.update(part.named_parameters(name, remove_duplicate=False))
                weights.update(part.named_buffers(name, remove_duplicate=False))
        return weights

    def modules(self) -> nn.Module:
        return nn.ModuleList(part for part in self.parts.values() if isinstance(part, nn.Module))

    def moments(self) -> list[Tensor]:
        optimizers = [part for part in self.parts.values() if isinstance(part, Optimizer)]
        states = [each.state.get(p, {}) for each in optimizers for p in parameters_of(each)]
        return [s[key] for s in states for key in sorted(s) if isinstance(s[key], Tensor)]

    def covers(self, module: nn.Module) -> bool:
        known = set(map(id, self.weights().values()))
        return all(id(tensor) in known for tensor in (*module.parameters(), *module.buffers()))

    def check_complete(self) -> None:
        known = set(map(id, [*self.weights().values(), *self.parts.values()]))
        for optimizer in [*self._stepped, *(each for each in self._tracked if id(each) in known)]:
            kind = type(optimizer).__name__
            if lost := [list(p.shape) for p in parameters_of(optimizer) if id(p) not in known]:
                raise RunError(
                    f"{kind} trains parameters that are not tracked, of shapes {lost}, so a resume "
                    "would lose them. Make them part of the agent, or pass them to run.track()."
                )
            if id(optimizer) not in known:
                raise RunError(
                    f"An optimiser ({kind}) is not tracked, so a resume would lose its state. Make "
                    "it an attribute of the agent, or pass it to run.track()."
                )

    def check_finite(self, step: int) -> None:
        for name, weight in self.weights().items():
            # A buffer may hold infinite bounds on purpose.
            broken = ~weight.isfinite() if isinstance(weight, nn.Parameter) else weight.isnan()
            if broken.any():
                raise Diverged(f"the weight {name} is not finite at step {step}")

    def state_dict(self) -> dict[str, Any]:
        return {name: _state_of(part) for name, part in self.parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if odd := sorted(state.keys() ^ self.parts.keys()):
            raise InputError(
                f"The script and the checkpoint track different parts: {', '.join(odd)}."
            )
        for name, part in self.parts.items():
            try:
                if isinstance(part, Tensor):
                    part.detach().copy_(state[name])
                else:
                    part.load_state_dict(state[name])
            except (RuntimeError, ValueError) as error:
                if not isinstance(part, Tensor | nn.Module | Optimizer):
                    raise
                detail = " ".join(str(error).split())[:400]
                raise InputError(
                    f"The script's {name} does not fit the checkpoint: {detail}"
                ) from error
        self._place_optimizers()

    def initialize_from(self, state: dict[str, Any], source: str) -> None:
        """Copy the weights and statistics whose names and shapes match; name the others."""
        theirs = {name: part for name, part in state.items() if isinstance(part, Tensor)}
        for name, part in state.items():
            if isinstance(part, dict) and all(isinstance(v, Tensor) for v in part.values()):
                theirs.update({f"{name}.{key}": value for key, value in part.items()})
        ours = self.weights()
        fitting = {
            name for name in ours if name in theirs and ours[name].shape == theirs[name].shape
        }
        if not any(isinstance(ours[name], nn.Parameter) and ours[name].ndim for name in fitting):
            raise InputError(
                f"init_from={source}: no weight matches in name and shape. "
                f"This run has {_shapes(ours)}; that one has {_shapes(theirs)}."
            )
        with torch.no_grad():
            for name in fitting:
                ours[name].copy_(theirs[name])
        loosen_statistics(self.modules())
        say(f"Took {len(fitting)} of {len(ours)} tensors from {source}.")
        if fresh := [name for name in ours if name not in fitting]:
            say(f"Warning: these did not match, and start afresh: {', '.join(fresh)}")
        if unused := [name for name in theirs if name not in ours]:
            say(f"Warning: these have no place here: {', '.join(unused)}")

    def close(self) -> None:
        self._hook.remove()
