"""Has Inductor write a graph's kernels, builds them as one library, and notes how they are called.

AOTInductor would compile those calls too, which takes about as long as all the rest, and
makes and frees a tensor for every buffer in every call.
"""

import ctypes
import tempfile
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from refrl.accelerate.backends.inductor import configured
from refrl.accelerate.backends.plan import NOWHERE, Kernel, Operation, Plan, Program, View, caller
from refrl.accelerate.capture.dry_run import dry_run
from refrl.accelerate.capture.no_waits import replaced
from refrl.accelerate.matmul.product import CALLS
from refrl.base.global_rng import forked_randomness

RUNNER = Path(__file__).with_name("runner.cpp")
aten = torch.ops.aten
# As torch itself draws them, but in place: through `torch.ops`, one takes longer than the network.
DRAWS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    aten.randn.default: lambda _: ("normal_",),
    aten.randn_like.default: lambda _: ("normal_",),
    aten.normal_functional.default: lambda _, *moments: ("normal_", *moments),
    aten.rand.default: lambda _: ("uniform_",),
    aten.rand_like.default: lambda _: ("uniform_",),
    aten.randint_like.default: lambda _, high: ("random_", 0, high),
}


class Recorder(TorchDispatchMode):
    """Sees torch's operations by dispatch, and kernels by standing in for them."""

    def __init__(self) -> None:
        super().__init__()
        self.source, self.libraries = RUNNER.read_text(encoding="utf-8"), list[ctypes.CDLL]()
        self._kernels = 0
        self._steps: list[Kernel | Operation] = []
        self._buffers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by storage
        self._sizes = [0]

    def add_kernel(self, types: list[str], source: str) -> Callable[..., None]:
        """Inductor names each one `kernel`."""
        name, self._kernels = f"kernel_{self._kernels}", self._kernels + 1
        arguments = ", ".join(f"({kind})a[{i}]" for i, kind in enumerate(types))
        self.source += (
            f"#define kernel {name}_body\n{source}\n#undef kernel\n"
            f"EXPORTED void {name}(const int64_t* a, int, int) {{ {name}_body({arguments}); }}\n"
        )
        return lambda *tensors: self._call(name, list(tensors))

    def _call(self, name: str, arguments: list[Any], threads: int = 1) -> None:
        places = [(NOWHERE, x) if isinstance(x, int) else self._view(x)[:2] for x in arguments]
        self._steps.append(Kernel(name, places, threads))
        here = [(NOWHERE, x if isinstance(x, int) else x.data_ptr()) for x in arguments]
        caller(self.libraries, [Kernel(name, here, threads)], array("q", [0]))()

    def _view(self, tensor: Tensor) -> View:
        if (storage := tensor.untyped_storage()) not in self._buffers:
            self._buffers[storage] = len(self._sizes)
            self._sizes.append(storage.nbytes())
        offset = int(tensor.storage_offset()) * tensor.itemsize
        return View(self._buffers[storage], offset, (*tensor.shape,), tensor.stride(), tensor.dtype)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in CALLS:
            name, arguments, threads, result = CALLS[func](*args)
            self._call(name, arguments, threads)
            return result
        given, named = tree_map_only(Tensor, self._view, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        new = [
            (position, self._view(tensor).buffer)
            for position, tensor in enumerate(result if type(result) in (tuple, list) else [result])
            if tensor is not None and tensor.untyped_storage() not in self._buffers
        ]
        if func in DRAWS:
            method, *numbers = DRAWS[func](*given)
            self._steps.append(
                Operation(f"Tensor.{method}", (self._view(result), *numbers), {}, [])
            )
        elif not func.is_view:
            self._steps.append(Operation(f"ops.{func}", given, named, new))
        return result

    def plan(self, function: Callable[..., Any], inputs: list[Tensor]) -> tuple[Plan, list[Tensor]]:
        """Makes one call. Returns its results too."""
        for tensor in inputs:
            self._view(tensor)
        with self:
            results = function(*inputs)
        outputs, results = list(map(self._view, results)), [each.clone() for each in results]
        constants = {  # all else has been freed by now
            buffer: torch.empty(0, dtype=torch.uint8).set_(storage).clone()
            for storage, buffer in self._buffers.items()
            if buffer > len(inputs)
        }
        operations = [step for step in self._steps if isinstance(step, Operation)]
        taken = {*constants, *(buffer for step in operations for _, buffer in step.results)}
        scratch = {i: n for i, n in enumerate(self._sizes) if i > len(inputs) and i not in taken}
        counts = len(inputs), len(self._sizes)
        return Plan(self._steps, outputs, scratch, constants, *counts), results


def record(
    graph: fx.GraphModule, examples: list[Tensor], libraries: list[ctypes.CDLL]
) -> tuple[bytes, Plan]:
    """The library, and the plan that calls it and `libraries`. The examples stay as they are."""
    from torch._inductor.exc import CppCompileError

    try:  # vectorised also where an operand is strided, for which a rare loop gets invalid C++
        return _record(graph, examples, libraries, {"cpp.enable_tiling_heuristics": False})
    except CppCompileError:
        return _record(graph, examples, libraries, {})


def _record(
    graph: fx.GraphModule,
    examples: list[Tensor],
    libraries: list[ctypes.CDLL],
    options: dict[str, Any],
) -> tuple[bytes, Plan]:
    from torch._inductor import compile
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import CppCodeCache
    from torch._inductor.utils import fresh_cache

    recorder, inputs = Recorder(), list(map(_copy, examples))
    # Inductor works in a folder of its own, so a kill can leave nothing half-written for later.
    with tempfile.TemporaryDirectory(prefix="refrl-", ignore_cleanup_errors=True) as scratch:
        with fresh_cache(dir=scratch, delete=False), configured(options):
            stand_in = replaced(AsyncCompile, "cpp_pybinding", staticmethod(recorder.add_kernel))
            with stand_in, forked_randomness(), torch.no_grad():
                function = compile(graph, [*inputs])
            recorder.libraries = [CppCodeCache.load(recorder.source), *libraries]
        library = Path(recorder.libraries[0]._name).read_bytes()
    with dry_run([], strict=False), torch.no_grad():
        plan, results = recorder.plan(function, inputs)
    # A later torch might do something that neither reaches the dispatcher nor is a kernel.
    again = list(map(_copy, examples))
    with dry_run([], strict=False):
        repeated = Program(plan, recorder.libraries, [])(again)
    for ours, theirs in zip(repeated + again, results + inputs, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4, equal_nan=True)
    return library, plan


def extent(tensor: Tensor) -> int:
    """How many elements lie from its first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() and 1 + sum((length - 1) * stride for length, stride in steps)


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, at the start of a storage of its own."""
    memory = tensor.detach().as_strided([extent(tensor)], [1]).clone()
    return memory.as_strided(tensor.shape, tensor.stride()).detach()
