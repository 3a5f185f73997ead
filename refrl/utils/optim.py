"""Optimisers and target networks, in forms that can be captured in a graph."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from refrl.utils.normalize import statistics_in

Module = TypeVar("Module", bound=nn.Module)
# In place, over the processes of a run that has several. Its session sets this.
average_gradients: Callable[[list[Tensor]], None] | None = None


class Adam(torch.optim.Adam):
    """torch's fused Adam, with the learning rate in a tensor so that a schedule reaches a graph."""

    def __init__(self, params: Iterable[Any], lr: float, **options: Any) -> None:
        super().__init__(params, lr=torch.tensor(float(lr)), fused=True, **options)
        move_to_parameters(self)


class RMSprop(torch.optim.Optimizer):
    """As in TensorFlow and in DQN's code, `eps` is inside the root, unless `eps_outside`."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        decay: float,
        eps: float,
        centered: bool = False,
        initial_square: float = 0.0,
        eps_outside: bool = False,
    ) -> None:
        options = {"lr": torch.tensor(float(lr)), "decay": decay, "eps": eps, "centered": centered}
        super().__init__(params, options | {"eps_outside": eps_outside})
        self.defaults["initial_square"] = initial_square  # a copy keeps no other attribute
        move_to_parameters(self)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate = 1 - group["decay"]
            for param in (param for param in group["params"] if param.grad is not None):
                state, grad = self.state[param], param.grad
                if not state:  # at the first step, and after a reset
                    state["square"] = torch.full_like(param, self.defaults["initial_square"])
                    if group["centered"]:
                        state["mean"] = torch.zeros_like(param)
                variance = state["square"].lerp_(grad * grad, rate)
                if group["centered"]:
                    variance = (variance - state["mean"].lerp_(grad, rate).square()).clamp(min=0)
                if group.get("eps_outside"):  # a checkpoint of format 1 has no such entry
                    param.sub_(group["lr"] * grad / (variance.sqrt() + group["eps"]))
                else:
                    param.sub_(group["lr"] * grad * (variance + group["eps"]).rsqrt())


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def move_to_parameters(optimizer: torch.optim.Optimizer) -> None:
    """`module.to(device)` leaves behind the learning rate of an optimiser built earlier."""
    for group in optimizer.param_groups:
        if isinstance(group.get("lr"), Tensor):
            group["lr"] = group["lr"].to(group["params"][0].device)


def descend(
    optimizer: torch.optim.Optimizer, loss: Tensor, max_grad_norm: float | None = None
) -> Tensor:
    """One step down `loss`, for this optimiser's parameters only. Returns the unclipped norm."""
    params = [param for param in parameters_of(optimizer) if param.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=params)
    if average_gradients:
        average_gradients([p.grad for p in params if p.grad is not None])
    grads = [
        p.grad.coalesce().values() if p.grad.is_sparse else p.grad
        for p in params
        if p.grad is not None
    ]
    norm = nn.utils.get_total_norm(grads)
    if max_grad_norm is not None:
        nn.utils.clip_grads_with_norm_(params, max_grad_norm, norm)
    optimizer.step()
    return norm


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(lr)
        else:
            group["lr"] = lr


def frozen_copy(network: Module) -> Module:
    """A target network."""
    target = copy.deepcopy(network).requires_grad_(False)
    for statistics in statistics_in(target):
        statistics.is_copy = True
    return target


@torch.no_grad()
def soft_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """target <- target + tau (source - target); buffers, such as statistics, are copied."""
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), tau)
    for old, new in zip(target.buffers(), source.buffers(), strict=True):
        old.copy_(new)
