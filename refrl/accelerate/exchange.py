"""Averages gradients over a run's processes, as one operator that a graph can hold."""

import torch
from torch import Tensor

from refrl.base.errors import RunError
from refrl.base.world import world


def exchange_(values: Tensor) -> Tensor:
    """A trace or a rehearsal exchanges nothing, so a process may make one alone."""
    return values if torch.compiler.is_compiling() else world.sum_(values, is_update=True)


torch.library.define("refrl::total", "(Tensor values) -> Tensor")
torch.library.impl("refrl::total", "default", lambda values: exchange_(values.clone()))
torch.library.register_fake("refrl::total", lambda values: torch.empty_like(values))
TOTAL = torch.ops.refrl.total.default


class Averager:
    def __init__(self, device: torch.device) -> None:
        # It passes through every exchange, so that a compiler cannot change their order.
        self._baton = torch.zeros(1, device=device)

    @torch.no_grad()
    def __call__(self, grads: list[Tensor]) -> None:
        if any(grad.is_sparse for grad in grads):
            raise RunError("Sparse gradients cannot be averaged over processes.")
        flat = torch.cat([*(grad.flatten() for grad in grads), self._baton])
        *means, baton = TOTAL(flat / world.size).split([*(grad.numel() for grad in grads), 1])
        for grad, mean in zip([*grads, self._baton], [*means, baton], strict=True):
            grad.copy_(mean.view(grad.shape))
