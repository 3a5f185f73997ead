"""Optimisers and target networks, in forms that can be captured in a graph."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class Adam(torch.optim.Adam):
    """torch's fused Adam, with the learning rate in a tensor so that a schedule reaches a graph."""

    def __init__(self, params: Iterable[Any], lr: float, **options: Any) -> None:
        super().__init__(params, lr=torch.tensor(float(lr)), fused=True, **options)


class RMSprop(torch.optim.Optimizer):
    """RMSprop as in TensorFlow and in DQN's code: `eps` is inside the root, unlike torch's."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        decay: float,
        eps: float,
        centered: bool = False,
        initial_square: float = 0.0,
    ) -> None:
        options = {"lr": torch.tensor(float(lr)), "decay": decay, "eps": eps, "centered": centered}
        super().__init__(params, options)
        for param in parameters_of(self):  # now, because capture cannot undo a birth at non-zero
            self.state[param]["square"] = torch.full_like(param, initial_square)
            if centered:
                self.state[param]["mean"] = torch.zeros_like(param)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate = 1 - group["decay"]
            for param in (param for param in group["params"] if param.grad is not None):
                state, grad = self.state[param], param.grad
                variance = state["square"].lerp_(grad * grad, rate)
                if group["centered"]:
                    variance = (variance - state["mean"].lerp_(grad, rate).square()).clamp(min=0)
                param.sub_(group["lr"] * grad * (variance + group["eps"]).rsqrt())


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def move_to_parameters(optimizer: torch.optim.Optimizer) -> None:
    """`module.to(device)` leaves behind the tensors of an optimiser that was built earlier."""
    for group in optimizer.param_groups:
        if isinstance(group.get("lr"), Tensor):
            group["lr"] = group["lr"].to(group["params"][0].device)
    if isinstance(optimizer, RMSprop):
        for param, state in optimizer.state.items():
            state.update({name: value.to(param.device) for name, value in state.items()})


def descend(
    optimizer: torch.optim.Optimizer, loss: Tensor, max_grad_norm: float | None = None
) -> None:
    """One step down `loss`. Gradients are computed for this optimiser's parameters only."""
    params = [param for param in parameters_of(optimizer) if param.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=params)
    if max_grad_norm is not None:
        nn.utils.clip_grad_norm_(params, max_grad_norm)
    optimizer.step()


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(lr)
        else:
            group["lr"] = lr


def frozen_copy(network: Module) -> Module:
    """A target network."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def soft_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """target <- target + tau (source - target); buffers, such as statistics, are copied."""
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), tau)
    for old, new in zip(target.buffers(), source.buffers(), strict=True):
        old.copy_(new)
