"""Keeps torch and TorchRL from looking at a tensor's value where they need not.

On a GPU each look waits for the device, and in a graph it would freeze the value.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# TorchRL checks bounds and finiteness on the host, unless these say that it is being compiled.
CHECKS = {
    "torchrl.modules.distributions.continuous": "is_compiling",
    "torchrl.objectives.ppo": "is_dynamo_compiling",
}


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def no_waits() -> Iterator[None]:
    with ExitStack() as stack:
        for module, name in CHECKS.items():
            if hasattr(sys.modules.get(module), name):
                stack.enter_context(replaced(sys.modules[module], name, lambda: True))
        with _Equivalents():
            yield


class _Equivalents(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.normal and not kwargs and all(isinstance(x, Tensor) for x in args):
            # It would check that no deviation is negative. The random numbers are the same.
            mean, std = (x.detach() for x in torch.broadcast_tensors(*args))
            return mean + std * torch.randn(mean.shape, dtype=mean.dtype, device=mean.device)
        if func is torch.nn.functional.one_hot:  # it would check the range, as scatter does
            given = dict(zip(("tensor", "num_classes"), args, strict=False)) | kwargs
            index, count = given["tensor"], given.get("num_classes")
            if isinstance(count, int) and count > 0:
                return index.new_zeros(*index.shape, count).scatter(-1, index[..., None], 1)
        elif func is torch.as_tensor and len(args) == 1 and type(args[0]) is float:
            if torch.device(kwargs.get("device") or "cpu").type == "cuda":
                return torch.full((), *args, **kwargs)  # TanhNormal's bounds, without a copy
        elif func is Tensor.addcdiv_ and isinstance(kwargs.get("value"), Tensor):
            # torch's optimisers pass a tensor learning rate as a number here.
            return args[0].add_(kwargs["value"] * args[1] / args[2])
        return func(*args, **kwargs)
