"""Records one call of a function as a graph, and leaves no trace of having done so."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, fx
from torch.fx.experimental import proxy_tensor

from refrl.accelerate.capture.dry_run import HOST_READ, NoHostReads, dry_run
from refrl.accelerate.capture.layout import Layout, NotCapturable, builder, flatten
from refrl.accelerate.capture.no_waits import no_waits, replaced
from refrl.accelerate.capture.watch import Place, Watch
from refrl.utils.optim import RMSprop

Function = Callable[..., Any]


@dataclass
class Trace:
    graph: fx.GraphModule  # takes the arguments' tensors, then `state`
    state: list[Tensor]  # weights, optimiser moments and every other tensor that outlives a call
    # From the graph's outputs: the result, then what was stored in TensorDict arguments.
    result: Callable[[Iterator[Tensor]], Any]
    stored: tuple[tuple[int | str, Any], ...]  # which argument, and under which key
    written_arguments: list[int]  # those that it changes in place
    written_state: list[int]
    eager: Callable[[list[Tensor]], list[Tensor]]  # the function: the arguments' tensors to outputs
    watch: Watch

    def __post_init__(self) -> None:
        self._layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in self.state]  # as traced

    def fingerprint(self) -> str:
        """Equal for two traces that the same compiled code can run."""
        constants = [
            getattr(self.graph, str(node.target))
            for node in self.graph.graph.find_nodes(op="get_attr")
        ]
        return f"{self.graph.code}{self._layouts}{[(c.dtype, c.tolist()) for c in constants]}"


def trace(function: Function, layout: Layout, leaves: list[Tensor]) -> Trace:
    """Raises `NotCapturable`, with all state as it was, if a graph would behave differently."""
    before = Watch(function)
    with _keeping_gradients(before.tensors):
        try:
            return _trace(function, layout, leaves, before)
        except BaseException:
            before.changes(undo=True)
            raise


@contextmanager
def _keeping_gradients(tensors: list[Tensor]) -> Iterator[None]:
    gradients = [(t, t.grad) for t in tensors if t.is_leaf and t.requires_grad]
    try:
        yield
    finally:
        for tensor, gradient in gradients:
            if tensor.grad is not gradient:
                tensor.grad = gradient


def _trace(function: Function, layout: Layout, leaves: list[Tensor], before: Watch) -> Trace:
    if any(leaf.requires_grad for leaf in leaves):
        raise NotCapturable("an argument requires a gradient")
    output_layouts, with_gradients = [], torch.is_grad_enabled()

    def flat_function(*inputs: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        with no_waits():
            result = _call(function, *builder(layout)(iter(inputs)))
        output_layouts.append(flatten(result, outputs))
        return [output.detach().contiguous() for output in outputs]

    def eager(inputs: list[Tensor]) -> list[Tensor]:
        with _keeping_gradients(before.tensors), torch.set_grad_enabled(with_gradients):
            return flat_function(*inputs)

    # A first run lets optimisers create their state, which must exist before the trace.
    with dry_run(before.tensors, strict=False) as log, log:
        flat_function(*[leaf.clone() for leaf in leaves])
    _refuse([place for place in before.changes() if not place.lazy])
    watch = Watch(function)
    _refuse_state_born_nonzero(before, watch)

    reads = NoHostReads(watch.tensors)

    def guarded(*inputs: Tensor) -> list[Tensor]:
        with log, reads:
            return flat_function(*inputs)

    arguments = [leaf.clone() for leaf in leaves]  # one tensor passed twice would be one input
    with dry_run(watch.tensors, strict=True) as log, replaced(proxy_tensor, "extract_val", _dtype):
        graph = proxy_tensor.make_fx(guarded)(*arguments)

    def is_written(tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in log.saved

    _refuse(watch.changes())
    if any(map(is_written, reads.tested)):
        raise NotCapturable(HOST_READ.format("`if` on a tensor that it also changes"))
    trained = [t for t in watch.tensors if t.is_leaf and t.grad is not None]
    fresh = with_gradients and any("backward" in str(n.target) for n in graph.graph.nodes)
    if fresh and trained and not any(map(is_written, trained)):
        raise NotCapturable("it leaves gradients for an optimiser step outside it")
    state = _lift_state(graph, watch.tensors)
    watch = Watch(function, [*state, *reads.tested])
    for tensor in reads.tested:
        watch.add_condition("a tensor in an `if`", tensor.__bool__)
    inputs = {_memory_of(tensor): tensor for tensor in state}
    for tensor in watch.tensors:  # the graph has one input for both, until `.data` parts them
        if (twin := inputs.get(_memory_of(tensor), tensor)) is not tensor:
            watch.add_condition("memory that two tensors share", partial(_coincide, tensor, twin))
    _, result, (_, stored, *_) = output_layouts[-1]
    by_argument = [i for i, tensor in enumerate(arguments) if is_written(tensor)]
    by_state = [i for i, tensor in enumerate(state) if is_written(tensor)]
    graph = fx.GraphModule(graph, graph.graph)
    return Trace(graph, state, builder(result), stored, by_argument, by_state, eager, watch)


def _dtype(value: Any, **_: Any) -> torch.dtype | None:
    """As a node's `val`. make_fx would note a fake tensor, which takes a quarter of its time."""
    return getattr(value, "dtype", None)


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result, and what the function stored in its TensorDict arguments."""
    batches = {
        position: (argument, dict(argument.items(True, True)))
        for position, argument in [*enumerate(args), *kwargs.items()]
        if isinstance(argument, TensorDictBase)
    }
    result = function(*args, **kwargs)
    stored = {
        (position, key): value
        for position, (batch, old) in batches.items()
        for key, value in batch.items(True, True)
        if old.get(key) is not value
    }
    return result, stored


def _refuse(changed: list[Place]) -> None:
    if changed:
        raise NotCapturable(
            f"it changes {changed[0].name}, which a graph cannot repeat; keep such state in a "
            "tensor that is updated in place, and draw random numbers from torch"
        )


def _refuse_state_born_nonzero(before: Watch, after: Watch) -> None:
    """The undo log returns moments born zero to zero; any other birth would count twice."""
    known = set(map(id, before.tensors))
    for optimizer in after.optimizers:
        if type(optimizer) is RMSprop:  # it fills its moments first, and then steps as always
            continue
        for state in optimizer.state.values():
            for name, value in state.items():
                if isinstance(value, Tensor) and id(value) not in known and value.any():
                    raise NotCapturable(
                        f"the first step of {type(optimizer).__name__} differs from the rest "
                        f"(it creates `{name}`)"
                    )


def _memory_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _coincide(tensor: Tensor, other: Tensor) -> bool:
    return tensor.data_ptr() == other.data_ptr()


def _lift_state(module: fx.GraphModule, reachable: list[Tensor]) -> list[Tensor]:
    """Turn the tensors that the graph refers to into inputs, so that the code holds no weights."""
    graph, known = module.graph, set(map(id, reachable))
    owners = {_memory_of(tensor): tensor for tensor in reachable}
    for node in reversed(graph.nodes):
        if "record_function" in str(node.target):
            graph.erase_node(node)
    graph.eliminate_dead_code()
    body = next(node for node in graph.nodes if node.op != "placeholder")
    inputs: dict[Any, tuple[Tensor, fx.Node]] = {}
    lifted = []
    for node in graph.find_nodes(op="get_attr"):
        tensor = torch.fx.graph_module._get_attr(module, str(node.target))
        if not isinstance(tensor, Tensor):
            raise NotCapturable(f"it uses a {type(tensor).__name__} of its own")
        if tensor.is_neg() or tensor.is_conj():
            raise NotCapturable("it keeps a view from conj(), whose memory has other signs")
        if all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users):
            continue  # a literal, such as torch.tensor(1.0)
        if (key := _memory_of(tensor)) not in inputs:
            if id(tensor) not in known:  # `weight.data` would not follow its weight to new memory
                tensor = owners.get(key, tensor)
            with graph.inserting_before(body):
                inputs[key] = (tensor, graph.placeholder(f"state_{len(inputs)}"))
        inputs[key][1].meta["val"] = tensor.dtype
        node.replace_all_uses_with(inputs[key][1])
        lifted.append(node)
    for node in lifted:
        graph.erase_node(node)
    return [tensor for tensor, _ in inputs.values()]
