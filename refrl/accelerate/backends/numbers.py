"""Makes a graph's Python numbers its inputs, so that one compilation serves every gamma and tau."""

import copy
from typing import Any, cast

import torch
from torch import Tensor, fx

from refrl.accelerate.backends.rules import ADAMS

aten = torch.ops.aten
PRECISIONS = (torch.float32, torch.float64)
ARITHMETIC = ("add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_")
OTHERS = ("rsub", "lerp", "lerp_", "gt", "ge", "lt", "le")
CLAMPS = ("clamp", "clamp_", "clamp_min", "clamp_min_", "clamp_max", "clamp_max_")
# An operation that may be given numbers, and the one that takes tensors in their places.
WITH_TENSORS: dict[Any, Any] = {
    **{getattr(aten, name).Tensor: getattr(aten, name).Tensor for name in ARITHMETIC},
    **{getattr(aten, name).Scalar: getattr(aten, name).Tensor for name in OTHERS},
    **{getattr(aten, name).default: getattr(aten, name).Tensor for name in CLAMPS},
    # torch 2.8 would multiply by a constant's reciprocal, and truncate some quotients otherwise.
    **{division: division for division in (aten.div.Tensor_mode, aten.div_.Tensor_mode)},
    aten.pow.Scalar: aten.pow.Tensor_Tensor,
    aten.scalar_tensor.default: aten.clone.default,
}
# An operation on lists, and the one for each of their tensors.
FOR_EACH: dict[Any, Any] = {
    aten._foreach_lerp_.Scalar: aten.lerp_.Scalar,
    aten._foreach_mul_.Scalar: aten.mul_.Tensor,
    aten._foreach_add_.List: aten.add_.Tensor,
    aten._foreach_clamp_min_.Scalar: aten.clamp_min_.default,
    aten._foreach_clamp_max_.Scalar: aten.clamp_max_.default,
}


def lift_numbers(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """A graph with one more input for each precision, and the values for those inputs.

    Each use gets a place of its own: two settings that happen to be equal must not share one.
    """
    graph = copy.deepcopy(module.graph)
    _split_lists(graph)
    _split_alphas(graph)
    lifted: dict[torch.dtype, tuple[fx.Node, list[float]]] = {}

    def as_input(number: float, dtype: torch.dtype, user: fx.Node) -> fx.Node:
        if dtype not in lifted:
            with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
                lifted[dtype] = graph.placeholder(f"numbers_{len(lifted)}"), []
        source, values = lifted[dtype]
        values.append(number)
        with graph.inserting_before(user):
            return graph.call_function(aten.select.int, (source, 0, len(values) - 1))

    for node in list(graph.nodes):
        is_number = [type(arg) in (int, float) for arg in node.args]
        if node.target in WITH_TENSORS and any(is_number) and (dtype := _precision(node)):
            args = zip(node.args, is_number, strict=True)
            node.args = tuple(as_input(arg, dtype, node) if lift else arg for arg, lift in args)
            node.kwargs = {} if node.target is aten.scalar_tensor.default else node.kwargs
            node.target = WITH_TENSORS[node.target]
        elif node.target in ADAMS:
            for name in ("lr", "weight_decay"):
                if type(number := node.kwargs[name]) in (int, float) and number:
                    node.update_kwarg(name, as_input(number, torch.float64, node))
    numbers = [torch.tensor(values, dtype=dtype) for dtype, (_, values) in lifted.items()]
    return fx.GraphModule(module, graph), numbers


def _precision(node: fx.Node) -> torch.dtype | None:
    """What torch rounds the number to: the result's type, or in a comparison the operand's."""
    for each in (node, *node.all_input_nodes[:1]):
        if (dtype := each.meta.get("val")) != torch.bool:
            return dtype if dtype in PRECISIONS else None
    return None


def _split_lists(graph: fx.Graph) -> None:
    for node in [node for node in graph.nodes if node.target in FOR_EACH]:
        for i, target in enumerate(cast(list[fx.Node], node.args[0])):
            args = tuple(arg[i] if isinstance(arg, list) else arg for arg in node.args)
            with graph.inserting_before(node):
                step = graph.call_function(FOR_EACH[node.target], args, dict(node.kwargs))
            step.meta["val"] = target.meta["val"]
        graph.erase_node(node)


def _split_alphas(graph: fx.Graph) -> None:
    """`target.add_(source, alpha=tau)` has no form that takes a tensor."""
    for node in [node for node in graph.nodes if node.target in WITH_TENSORS]:
        other, dtype = node.args[-1], _precision(node)
        if "alpha" in node.kwargs and isinstance(other, fx.Node) and other.meta["val"] == dtype:
            with graph.inserting_before(node):
                scaled = graph.call_function(aten.mul.Tensor, (other, node.kwargs["alpha"]))
            scaled.meta["val"] = dtype
            node.args, node.kwargs = (node.args[0], scaled), {}
