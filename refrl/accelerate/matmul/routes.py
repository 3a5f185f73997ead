"""Sends a graph's products, convolutions and large tanhs to the fastest code that suits them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from refrl.accelerate.matmul.convolution import CONVOLUTIONS, own_convolution
from refrl.accelerate.matmul.product import product
from refrl.accelerate.matmul.tanh import rational_tanh, tanh_backward

aten = torch.ops.aten
# Multiply-adds above which a product gains more than its conversions cost.
ONEDNN_MIN_SIZE, BF16_MIN_SIZE, REARRANGED_MIN_SIZE = 1e6, 4e6, 7e5
RATIONAL_MIN_SIZE = 1 << 12  # numbers in one tanh


class Products(NamedTuple):
    """How matrix products and convolutions are computed."""

    onednn: bool = False
    bf16: bool = False
    own: bool = False  # product.cpp
    rearrange: bool = True
    convolves: bool = False  # product.cpp, if it has the products

    def identity(self) -> tuple[Any, ...]:
        """All that `reroute` depends on beside the graph, so that a cached build can skip it."""
        files = "routes.py", "tanh.py", "product.py", "convolution.py"
        rules = [Path(__file__).with_name(name).read_bytes() for name in files]
        return self, rules, self.bf16 and _emulates_bf16(torch.empty(0))

    def eagerly(self) -> AbstractContextManager[Any]:
        """For code that is not compiled, where only the precision applies."""
        return EagerBf16() if self.bf16 else nullcontext()

    def replacement(self, operation: Any, args: Any) -> Callable[..., Any] | None:
        if operation in CONVOLUTIONS:
            if self.bf16:
                return partial(_in_bf16, operation)
            return own_convolution(operation, args) if self.own and self.convolves else None
        if operation in TANHS and self.rearrange:
            x = args[0]
            pays = x.is_cpu and x.dtype == torch.float32 and x.numel() >= RATIONAL_MIN_SIZE
            return TANHS[operation] if pays else None
        if operation not in PRODUCTS:
            return None
        a, b = args[-2:]
        size = a.shape[-2] * a.shape[-1] * b.shape[-1] if a.dtype == torch.float32 else 0
        multiply = self._in_fp32(a, size)
        if self.bf16 and size > BF16_MIN_SIZE:
            emulator = multiply if _emulates_bf16(a) else None
            multiply = partial(_in_bf16, emulator or torch.matmul)
        return partial(_product, multiply) if multiply else None

    def _in_fp32(self, a: Tensor, size: int) -> Callable[[Tensor, Tensor], Tensor] | None:
        if not (a.is_cpu and size):
            return None
        if self.own:
            return _own_product
        if self.onednn and size > ONEDNN_MIN_SIZE:
            return _onednn_product
        if self.rearrange and size > REARRANGED_MIN_SIZE and a.ndim == 2:
            return _rearranged_product
        return None


TANHS: dict[Any, Callable[..., Tensor]] = {
    aten.tanh.default: rational_tanh,
    aten.tanh_backward.default: tanh_backward,
}
PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)


def _product(multiply: Callable[[Tensor, Tensor], Tensor], *args: Tensor) -> Tensor:
    """A bias is added last, where it fuses with the activation; `addmm` would copy it first."""
    result = multiply(*args[-2:])
    return result + args[0] if len(args) == 3 else result


def _rearranged_product(a: Tensor, b: Tensor) -> Tensor:
    """MKL takes twice as long over a result with few columns as over its transpose."""
    is_narrow = 1 < b.shape[1] < 32 and len(a) >= 128
    return (b.t() @ a.t()).t().contiguous() if is_narrow else a @ b


def _own_product(a: Tensor, b: Tensor) -> Tensor:
    """With a vector it is a sum, which Inductor fuses; but a layer for one row is faster here."""
    if 1 in (a.shape[-1], b.shape[-1]) or (a.shape[-2] == 1 and b.stride(-2) != 1):
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
    if a.shape[-2] <= 8 and b.stride(-2) == 1:  # transposing b would cost more than the product
        return product(b.mT, a.mT).mT.contiguous()
    return product(a, b)


def _onednn_product(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == 3:
        return torch.stack([_onednn_product(a[i], b[i]) for i in range(len(a))])
    return _onednn_linear(a.contiguous(), b.t())


# An operator of our own, because Inductor's rule for oneDNN's refuses a transposed weight.
@torch.library.custom_op("refrl::onednn_linear", mutates_args=())
def _onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


_onednn_linear.register_fake(lambda x, weight: x.new_empty(len(x), len(weight)))


def _emulates_bf16(tensor: Tensor) -> bool:
    """Without oneDNN's kernels, torch takes up to a hundred times as long as for float32."""
    has_onednn = torch.backends.mkldnn.is_available()
    return tensor.is_cpu and not (has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _rounded_as_bf16(x: Tensor) -> Tensor:
    """To nearest, ties to even. On the bits, because Inductor drops a cast there and back."""
    bits = x.view(torch.int32)
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).view(torch.float32)
    return torch.where(x.isnan(), x, rounded)  # some NaNs would wrap round to zero


def _in_bf16(operation: Any, *args: Any) -> Any:
    emulates = _emulates_bf16(args[0]) and args[0].dtype == torch.float32
    narrow: Callable[[Tensor], Tensor] = _rounded_as_bf16 if emulates else Tensor.bfloat16
    widen: Callable[[Tensor], Tensor] = _rounded_as_bf16 if emulates else Tensor.float
    return tree_map_only(Tensor, widen, operation(*tree_map_only(Tensor, narrow, args)))


def reroute(
    graph: fx.GraphModule, inputs: list[Tensor], products: Products, rules: dict[Any, Any]
) -> fx.GraphModule:
    """The same graph with its products replaced, and what `rules` name. Only shapes are traced."""

    class Rerouted(fx.Interpreter):
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            replacement = None if kwargs else products.replacement(target, args)
            return (replacement or rules.get(target, target))(*args, **kwargs)

    def run(*args: Tensor) -> Any:
        return Rerouted(graph).run(*args)

    with torch.no_grad():
        return make_fx(run, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)


class EagerBf16(TorchDispatchMode):
    """`precision=bf16` one operation at a time: the same rounding."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs:
            return func(*args, **kwargs)
        return (Products(bf16=True, rearrange=False).replacement(func, args) or func)(*args)
