"""Running a function for real, then taking back what it did to tensors and generators."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from refrl.accelerate.capture.layout import NotCapturable
from refrl.accelerate.capture.no_waits import replaced
from refrl.base.global_rng import forked_randomness

aten = torch.ops.aten
HOST_READ = (
    "it reads a tensor as a Python value ({}), which a graph would freeze; "
    "use tensor operations such as torch.where"
)
HOST_READS = {
    "item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__",
    "equal", "allclose", "is_nonzero",
}  # fmt: skip


@cache
def _written_by(operation: Any) -> list[tuple[int, str]]:
    """Batch norm writes its statistics without declaring it."""
    return [
        (position, argument.name)
        for position, argument in enumerate(operation._schema.arguments)
        if (argument.alias_info is not None and argument.alias_info.is_write)
        or argument.name in ("running_mean", "running_var")
    ]


class UndoLog(TorchDispatchMode):
    """Saves every storage before its first write. It needs no list of modules or optimisers."""

    def __init__(self, old_gradients: list[Tensor], strict: bool) -> None:
        super().__init__()
        self.saved: dict[int, tuple[Any, Any]] = {}
        self._old_gradients, self._strict = {id(g): g for g in old_gradients}, strict

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._old_gradients and any(id(x) in self._old_gradients for x in tree_leaves(args)):
            raise NotCapturable("it uses a `.grad` from an earlier call; call zero_grad() in it")
        if self._strict:
            self._refuse_data_dependence(func, args)
        for position, name in _written_by(func):
            value = args[position] if position < len(args) else kwargs.get(name)
            self.save([leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)])
        return func(*args, **kwargs)

    @staticmethod
    def _refuse_data_dependence(func: Any, args: Any) -> None:
        if func is aten._local_scalar_dense.default:
            raise NotCapturable(HOST_READ.format("a tensor given where a number is expected"))
        if func is aten.index.Tensor:
            varies = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            varies = func.overloadpacket in (aten.nonzero, aten.masked_select, aten._unique2)
        if varies:
            raise NotCapturable("a shape in it depends on the data (a mask); use torch.where")

    def save(self, tensors: list[Tensor]) -> None:
        with _disable_current_modes():
            for storage in map(Tensor.untyped_storage, tensors):
                if storage.data_ptr() not in self.saved:
                    self.saved[storage.data_ptr()] = (storage, storage.clone())

    def undo(self) -> None:
        for storage, copy in self.saved.values():
            if storage.nbytes() == copy.nbytes():
                storage.copy_(copy)


class NoHostReads(TorchFunctionMode):
    """Sees the reads that never reach the dispatcher.

    `if tensor:` is let through for the `stored` tensors, because TorchRL's losses keep options so.
    """

    def __init__(self, stored: list[Tensor]) -> None:
        super().__init__()
        self._stored = set(map(id, stored))
        self.tested: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__bool__" and id(args[0]) in self._stored:
            self.tested.append(args[0])
            with _disable_current_modes():
                return func(*args)
        if name in HOST_READS:
            raise NotCapturable(HOST_READ.format(name))
        listed = name in ("tensor", "as_tensor") and args and isinstance(args[0], list | tuple)
        if listed and any(isinstance(leaf, Tensor) for leaf in tree_leaves(args[0])):
            raise NotCapturable(HOST_READ.format("torch.tensor of tensors"))
        return func(*args, **kwargs)


@contextmanager
def dry_run(tensors: list[Tensor], *, strict: bool) -> Iterator[UndoLog]:
    """`tensors` are those whose `.grad` must not be used; `strict` refuses data dependence."""
    log = UndoLog([t.grad for t in tensors if t.is_leaf and t.grad is not None], strict)
    with ExitStack() as stack:
        stack.callback(log.undo)
        stack.enter_context(_as_if_compiling())
        # A GPU's backward pass would run on a thread of its own, away from the tracer.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(forked_randomness(python=False))
        yield log


def _as_if_compiling() -> AbstractContextManager[Any]:
    """Libraries then take the paths that suit a graph. torch has no public way to ask for that."""
    compiler: Any = torch.compiler
    if hasattr(compiler, "_is_compiling_flag"):  # the newest releases keep it for each thread
        return replaced(compiler, "_is_compiling_flag", True)
    return compiler._compile_session_context()
