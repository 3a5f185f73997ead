"""A function that runs compiled while that is safe, and eagerly from the moment it is not."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refrl.accelerate.backends.aot import Code, compile_trace
from refrl.accelerate.backends.cuda_graph import CudaGraph
from refrl.accelerate.backends.interpreted import interpret
from refrl.accelerate.capture.layout import Layout, NotCapturable, flatten, modes, recogniser
from refrl.accelerate.capture.no_waits import no_waits
from refrl.accelerate.capture.trace import Trace, trace
from refrl.accelerate.capture.watch import Watch
from refrl.accelerate.matmul.routes import Products
from refrl.accelerate.native.shortcuts import load_shortcuts
from refrl.base.errors import RunError, say
from refrl.utils.batches import put

MAX_GRAPHS = 4  # one for each set of shapes and modes
MAX_CHANGES = 8  # of Python state between calls; each costs a new trace
SUBNORMAL = 5e-324
Signature = tuple[Any, ...]  # the arguments' layout, torch's modes, and each tensor's kind
Borrower = Callable[[Any], Any]
NO_LOAN: tuple[Any, Any, Any] = (None, None, None)  # the outputs, their borrower, and its answer


@dataclass
class Accelerator:
    """The choices that a run's accelerated functions share."""

    compile: bool
    products: Products = field(default_factory=Products)
    on_gpu: bool = False
    builds: bool = True  # without a C++ compiler, graphs on the CPU are interpreted
    # Entered while tracing and compiling, which change no state and so may be cut short.
    interruptible: Callable[[], AbstractContextManager[Any]] = nullcontext
    seconds: float = 0.0
    eager: dict[str, str] = field(default_factory=dict)  # function name: why it is not compiled
    functions: list["Accelerated"] = field(default_factory=list)

    def __call__(self, function: Callable[..., Any]) -> "Accelerated":
        unnamed = "the policy" if isinstance(function, torch.nn.Module) else "a function"
        name = getattr(function, "__name__", unnamed)
        if namesakes := sum(other.name.partition("#")[0] == name for other in self.functions):
            name += f"#{namesakes}"
        self.functions.append(Accelerated(function, name, self))
        return self.functions[-1]

    @property
    def compiled(self) -> bool:
        return self.compile and (self.builds or self.on_gpu) and not self.eager

    def recheck(self) -> None:
        """Trace every function again at its next call: a net for what `Watch` cannot see."""
        for function in self.functions:
            function.recheck()


class Match(NamedTuple):
    """The last graph that was looked up, and the arguments that it serves as they are."""

    layout: Layout  # keeps alive the keys that `recognises` knows by their addresses
    recognises: Callable[[Any, list[Tensor]], bool]
    trace: Trace
    code: Code


class Accelerated:
    def __init__(self, function: Callable[..., Any], name: str, accelerator: Accelerator) -> None:
        self.__wrapped__, self.name, self._accelerator = function, name, accelerator
        self.graphs: dict[Signature, tuple[Trace, Code]] = {}
        self._unchecked: set[Signature] = set()
        self._changes = 0
        self._match: Match | None = None
        self._loan = NO_LOAN

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.bind(args, kwargs)()

    def recheck(self) -> None:
        self._unchecked, self._match = set(self.graphs), None

    def bind(self, args: Any, kwargs: Any, lend_to: Borrower | None = None) -> Callable[[], Any]:
        """Check the guards once for a loop that refills these contiguous arguments in place.

        With `lend_to`, a call answers `lend_to(result)`, which must only make views of the result:
        the next call may overwrite that, and give the same answer again.
        """
        wanted = self._accelerator.compile and self.name not in self._accelerator.eager
        if not wanted or torch.compiler.is_compiling():
            return _followed_by(lend_to, partial(self._run_eagerly, args, kwargs))
        try:
            leaves: list[Tensor] = []
            copied: list[int] = []
            last = self._match
            if last and last.recognises((args, kwargs), leaves) and last.trace.watch.is_current():
                traced, code = last.trace, last.code
            else:
                given: list[Tensor] = []
                layout = flatten((args, kwargs), given)
                leaves = [leaf.resolve_conj().resolve_neg().contiguous() for leaf in given]
                traced, code = self._graph_for(layout, leaves)
                copied = [i for i in traced.written_arguments if leaves[i] is not given[i]]
        except RunError:
            raise
        except Exception as error:
            return _followed_by(lend_to, self._fall_back(error, args, kwargs))
        call = partial(code, leaves + traced.state, lend_to is not None)

        def run_compiled() -> Any:
            try:
                outputs = _without_subnormals(call)
            except NotCapturable as error:  # raised before anything has changed
                return _followed_by(lend_to, self._fall_back(error, args, kwargs))()
            lent, borrower, answer = self._loan
            if outputs is lent and lend_to is borrower and not (copied or traced.stored):
                return answer
            for i in copied:
                given[i].copy_(leaves[i])
            result = traced.result(rest := iter(outputs))
            for position, key in traced.stored:
                put(args[position] if type(position) is int else kwargs[position], key, next(rest))
            if lend_to:
                self._loan = outputs, lend_to, (result := lend_to(result))
            return result

        return run_compiled

    def _run_eagerly(self, args: Any, kwargs: Any) -> Any:
        call = partial(self.__wrapped__, *args, **kwargs)
        accelerator = self._accelerator
        with accelerator.products.eagerly(), no_waits() if accelerator.on_gpu else nullcontext():
            return call() if torch.compiler.is_compiling() else _without_subnormals(call)

    def _fall_back(self, error: Exception, args: Any, kwargs: Any) -> Callable[[], Any]:
        reason = str(error).strip().partition("\n")[0][:300]
        if not isinstance(error, NotCapturable):
            reason = f"capturing it failed with {type(error).__name__}: {reason}"

        def run() -> Any:
            result = self._run_eagerly(args, kwargs)  # first, so that a plain bug shows as itself
            if self.name not in self._accelerator.eager:
                self._accelerator.eager[self.name] = reason
                warning = f"{self.name} runs eagerly, which is correct but slower: {reason}"
                say(f"Warning: {warning}.", in_any_process=True)
            return result

        return run

    def _graph_for(self, layout: Layout, leaves: list[Tensor]) -> tuple[Trace, Code]:
        kinds = [(leaf.shape, leaf.dtype, leaf.device, leaf.requires_grad) for leaf in leaves]
        signature = layout, modes(), *kinds
        known = self.graphs.get(signature)
        if not known or signature in self._unchecked or not known[0].watch.is_current():
            started, self._match, self._loan = time.perf_counter(), None, NO_LOAN
            with self._accelerator.interruptible():
                known = self.graphs[signature] = self._capture(known, layout, leaves)
            self._accelerator.seconds += time.perf_counter() - started
            self._unchecked.discard(signature)
        self._match = Match(layout, recogniser(layout, leaves), *known)
        return known

    def _capture(
        self, known: tuple[Trace, Code] | None, layout: Layout, leaves: list[Tensor]
    ) -> tuple[Trace, Code]:
        # By the arguments, because a run on the GPU may act on a CPU copy of its policy.
        on_gpu = any(leaf.is_cuda for leaf in leaves) if leaves else self._accelerator.on_gpu
        if known:
            old, code = known
            return self._retrace(old, partial(trace, self.__wrapped__, layout, leaves)), code
        if len(self.graphs) == MAX_GRAPHS:
            raise NotCapturable(f"it was called with more than {MAX_GRAPHS} different shapes")
        if self._accelerator.builds and not on_gpu:
            load_shortcuts()
        traced = trace(self.__wrapped__, layout, leaves)
        build = CudaGraph if on_gpu else compile_trace if self._accelerator.builds else interpret
        return traced, build(traced, leaves, self._accelerator.products, self.name)

    def _retrace(self, old: Trace, trace_again: Callable[[], Trace]) -> Trace:
        """Python state has changed. The code still holds if a new trace is the same graph."""
        changed = old.watch.changes(by_function=False)
        culprit = changed[0].name if changed else "some Python state"
        is_stale, new = not old.watch.is_current(), trace_again()
        # A periodic reset brings new optimisers or new moments, as often as the method wants.
        self._changes += is_stale and new.watch.has_moments_of(old.watch)
        if self._changes > MAX_CHANGES:
            raise NotCapturable(f"{culprit} keeps changing; keep counters off the agent")
        if new.fingerprint() != old.fingerprint():
            raise NotCapturable(
                f"it depends on {culprit}, which has changed; keep that in a tensor and fill_() it"
            )
        return new


def _without_subnormals(call: Callable[[], Any]) -> Any:
    """Treat numbers below 1e-38 as zero, here and not in the simulator.

    A dead unit's Adam moments decay to such numbers and stay, and Intel's CPUs are slow on them.
    """
    if SUBNORMAL == 0:  # they are zero already
        return call()
    torch.set_flush_denormal(True)
    try:
        return call()
    finally:
        torch.set_flush_denormal(False)


def _followed_by(borrower: Borrower | None, call: Callable[[], Any]) -> Callable[[], Any]:
    return (lambda: borrower(call())) if borrower else call


def bound(
    function: Callable[..., Any], args: Any, kwargs: Any, lend_to: Borrower | None = None
) -> Callable[[], Any]:
    """`Accelerated.bind`, for any function."""
    if isinstance(function, Accelerated):
        return function.bind(args, kwargs, lend_to)
    return _followed_by(lend_to, partial(function, *args, **kwargs))


def tensors_of(function: Callable[..., Any]) -> list[Tensor]:
    """Every tensor that a function, accelerated or not, can reach, but for optimisers' moments."""
    watch = Watch(function.__wrapped__ if isinstance(function, Accelerated) else function)
    states = [state for optimizer in watch.optimizers for state in optimizer.state.values()]
    moments = {id(value) for state in states for value in state.values()}
    return [tensor for tensor in watch.tensors if id(tensor) not in moments]
