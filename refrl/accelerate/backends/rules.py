"""Operations that the compiler lacks, reaches slowly or gets wrong, written another way."""

from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx

from refrl.accelerate.capture.layout import NotCapturable

aten = torch.ops.aten


def adam_step(
    params: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    maxima: list[Tensor],
    steps: list[Tensor],
    *,
    decoupled: bool,
    lr: Tensor | float,
    beta1: float,
    beta2: float,
    weight_decay: Tensor | float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    """Fused Adam and AdamW have no compiler rule, so here they are in operations that fuse."""
    if grad_scale is not None or found_inf is not None:
        raise NotCapturable("it uses a gradient scaler")
    decays = isinstance(weight_decay, Tensor) or weight_decay != 0
    for i, (param, mean, square) in enumerate(zip(params, means, squares, strict=True)):
        grad = -grads[i] if maximize else grads[i]
        if decays and decoupled:
            param.mul_(1 - lr * weight_decay)
        elif decays:
            grad = grad + weight_decay * param
        mean.copy_(mean + (grad - mean) * (1 - beta1))
        square.copy_(square * beta2 + grad * (1 - beta2) * grad)
        if amsgrad:
            square = maxima[i].copy_(torch.maximum(maxima[i], square))
        # Stacked, so that the powers are computed once and not again for every element.
        if i == 0:
            count = torch.stack(steps).double()
            corrections = torch.cat([lr / (1 - beta1**count), (1 - beta2**count).rsqrt()])
            corrections = corrections.to(torch.promote_types(param.dtype, torch.float32))
        root = square.sqrt() * corrections[len(steps) + i] + eps
        param.sub_(corrections[i] * mean / root)


def _norms(tensors: list[Tensor], order: float = 2, dtype: Any = None) -> list[Tensor]:
    return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]


def _divide(a: Any, b: Any, rounding_mode: str | None = "floor") -> Tensor:
    """Inductor floors the rounded quotient, so 1.0 // 0.1 would be 10, where torch has 9."""
    if rounding_mode != "floor" or not (dtype := torch.result_type(a, b)).is_floating_point:
        return torch.div(a, b, rounding_mode=rounding_mode)
    a, b = (torch.as_tensor(x, dtype=dtype) for x in (a, b))
    rest = a.fmod(b)
    is_above = (rest != 0) & ((rest < 0) != (b < 0))
    return torch.where(b == 0, a / b, ((a - rest) / b).round() - is_above.to(dtype))


def _flip_coins(x: Tensor, *args: Any, **options: Any) -> Tensor:
    """In memory's order, as dropout does. Inductor would draw into a contiguous copy."""
    x.permute(x.dim_order()).bernoulli_(*args, **options)
    return x


def _in_reading_order(search: Any, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Without `dim`, Inductor would count the places of a transposed tensor in memory's order."""
    if dim is not None:
        return search(x, dim, keepdim)
    return search(x.reshape(-1), 0).view([1] * x.ndim if keepdim else [])


def keep_old_values(graph: fx.Graph) -> None:
    """Inductor writes its inputs back in their order, and drops clones.

    So `old.copy_(weight)` before a step would read the weight after it.
    """
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    written = {write.args[0] for write in writes}
    for write in writes:
        source = base = write.args[1]
        while base.target is getitem or getattr(base.target, "is_view", False):
            base = base.args[0]
        if base in written:
            with graph.inserting_before(source.next if source is not base else writes[0]):
                kept = graph.call_function(aten.clone.default, (source,))
            kept.meta["val"] = source.meta["val"].clone()
            write.update_arg(1, kept)


def keep_layouts_of_draws(graph: fx.Graph) -> None:
    """A draw fills memory in order, and Inductor may hand it an operand laid out another way."""
    from torch._inductor.inductor_prims import force_stride_order

    for draw in list(graph.nodes):
        if torch.Tag.nondeterministic_seeded in getattr(draw.target, "tags", ()):
            for operand in draw.all_input_nodes:
                value = torch.empty_like(operand.meta["val"])  # dense, as eager code would draw it
                with graph.inserting_before(draw):
                    fixed = graph.call_function(force_stride_order, (operand, value.stride()))
                fixed.meta["val"] = value
                draw.replace_input_with(operand, fixed)


def mend(graph: fx.Graph) -> None:
    """Inductor's last pass over the graph."""
    keep_old_values(graph)
    keep_layouts_of_draws(graph)


ADAMS: dict[Any, Callable[..., Any]] = {
    aten._fused_adam_.default: partial(adam_step, decoupled=False),
    aten._fused_adam_.tensor_lr: partial(adam_step, decoupled=False),
    aten._fused_adamw_.default: partial(adam_step, decoupled=True),
    aten._fused_adamw_.tensor_lr: partial(adam_step, decoupled=True),
}
DECOMPOSITIONS = ADAMS | {
    aten._foreach_norm.Scalar: _norms,  # which compiled code reaches through a slow, generic call
    aten.detach.default: lambda x: x,  # autograd is done, and every view lengthens the build
    aten.bernoulli_.float: _flip_coins,
    **{op: partial(_in_reading_order, op) for op in (aten.argmax.default, aten.argmin.default)},
    aten.floor_divide.default: _divide,
    aten.div.Tensor_mode: _divide,
    aten.floor_divide_.Tensor: lambda a, b: a.copy_(_divide(a, b)),
    aten.div_.Tensor_mode: lambda a, b, **mode: a.copy_(_divide(a, b, **mode)),
}
