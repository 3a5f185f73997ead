"""Replays a trace as a CUDA graph: torch's own kernels, in one launch, with no compiler."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from refrl.accelerate.capture.dry_run import dry_run
from refrl.accelerate.capture.layout import NotCapturable
from refrl.accelerate.capture.trace import Trace
from refrl.accelerate.exchange import TOTAL, exchange_
from refrl.accelerate.matmul.routes import Products
from refrl.base.errors import RunError

aten = torch.ops.aten
# Of what one call changes. Kernels that add atomically do not repeat to the last bit.
TOLERANCE = 1e-2


class CudaGraph:
    """Takes the arguments' tensors and the state, as compiled code does."""

    def __init__(self, trace: Trace, leaves: list[Tensor], products: Products, name: str) -> None:
        self._trace, self._products, self._name = trace, products, name
        self._arguments = [leaf.clone() for leaf in leaves]  # a graph reads fixed addresses
        inputs = trace.graph.graph.find_nodes(op="placeholder")
        self._read = [i for i in range(len(leaves)) if inputs[i].users]
        self._capture(trace.state)

    @torch.no_grad()
    def __call__(self, inputs: list[Tensor], lends: bool) -> list[Tensor]:
        arguments, state = self._arguments, inputs[len(self._arguments) :]
        for i in self._read:
            arguments[i].copy_(inputs[i])
        if [tensor.data_ptr() for tensor in state] != self._addresses:
            self._capture(state)
        self._pieces.replay()  # torch moves its generator on, so the random numbers are fresh
        for i in self._trace.written_arguments:
            inputs[i].copy_(arguments[i])
        return [output.clone() for output in self._outputs]

    def _capture(self, state: list[Tensor]) -> None:
        inputs, traced = [*self._arguments, *state], self._trace.graph
        changing = [inputs[i] for i in self._trace.written_arguments]
        changing += [state[i] for i in self._trace.written_state]
        stream = torch.cuda.Stream()
        # A first run sets up cuBLAS and cuDNN for that stream, which a capture may not do.
        with _alone_on(stream), torch.no_grad(), self._products.eagerly():
            self._rehearse(lambda: _OnTheGpuAlone(traced).run(*inputs), changing)
        gc.collect()  # freeing an older graph in the middle of a capture would spoil it
        try:
            self._pieces = _Pieces(traced, stream, self._products)
            with torch.no_grad():
                self._outputs = self._pieces.capture(inputs)
            self._check(changing)
        except Exception as error:  # torch leaves its stream and generator unfit for eager work
            reason = str(error.__context__ or error).strip().partition("\n")[0]
            raise RunError(
                f"Capturing {self._name} as a CUDA graph failed: {reason}. The last checkpoint is "
                "kept. compile=false trains without graphs."
            ) from error
        self._addresses = [tensor.data_ptr() for tensor in state]
        # Kept, so that no other tensor can come to live at these addresses.
        self._storages = [tensor.untyped_storage() for tensor in state]

    def _check(self, changing: list[Tensor]) -> None:
        """One replay against one eager call, from the same state and the same random numbers."""

        def replay() -> list[Tensor]:
            self._pieces.replay()
            return self._outputs

        with self._products.eagerly():
            eager, eager_drew = self._rehearse(lambda: self._trace.eager(self._arguments), changing)
        replayed, replay_drew = self._rehearse(replay, changing)
        if eager_drew and not replay_drew:
            raise ValueError("its replays would repeat their random numbers")
        starts = [0] * len(self._outputs) + [tensor.detach() for tensor in changing]
        for ours, theirs, start in zip(replayed, eager, starts, strict=True):
            theirs = theirs.double()
            error, change = _size(ours.double() - theirs), _size(theirs - start * 1.0)
            if error > TOLERANCE * change + 1e-7 * (1 + _size(theirs)) or (
                (ours.isfinite() != theirs.isfinite()).any()
            ):
                raise ValueError(f"a replay differs from an eager call, by {error:.3g}")

    def _rehearse(
        self, call: Callable[[], list[Tensor]], changing: list[Tensor]
    ) -> tuple[list[Tensor], bool]:
        """What `call` returns and writes, and whether it draws random numbers; then undo it."""
        generator = torch.cuda.get_rng_state()
        with dry_run([], strict=False) as log:
            log.save(changing)
            outputs = call()
            values = [tensor.detach().clone() for tensor in (*outputs, *changing)]
            return values, not generator.equal(torch.cuda.get_rng_state())


class _Pieces(fx.Interpreter):
    """One graph, cut where processes exchange gradients: a capture then involves no other."""

    def __init__(self, module: fx.GraphModule, stream: Any, products: Products) -> None:
        super().__init__(module)
        self.extra_traceback, self._stream, self._products = False, stream, products
        self._graphs: list[Any] = []
        self._exchanged: list[Tensor] = []

    def capture(self, inputs: list[Tensor]) -> list[Tensor]:
        with ExitStack() as self._capturing:
            self._begin()
            return self.run(*inputs)

    def _begin(self) -> None:
        pool = self._graphs[0].pool() if self._graphs else None
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        options: Any = {"pool": pool, "stream": self._stream, "capture_error_mode": "thread_local"}
        self._capturing.enter_context(torch.cuda.graph(graph, **options))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is not TOTAL:
            with self._products.eagerly():
                return super().call_function(target, args, kwargs)
        self._capturing.close()
        self._exchanged.append(args[0])
        self._begin()
        return args[0]

    def replay(self) -> None:
        for graph, values in zip_longest(self._graphs, self._exchanged):
            graph.replay()
            if values is not None:
                exchange_(values)


@contextmanager
def _alone_on(stream: Any) -> Iterator[None]:
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.synchronize()


def _size(tensor: Tensor) -> float:
    return float(tensor.nan_to_num(0, 0, 0).norm())


class _OnTheGpuAlone(fx.Interpreter):
    """A capture records only the GPU's work. The CPU may compute constants, and nothing else."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        made, taken = (
            [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
            for values in (result, [self.env[other] for other in node.all_input_nodes])
        )
        if any(tensor.is_cuda for tensor in made) and node.op != "output":
            copies = node.target in (aten._to_copy.default, aten.copy_.default)
            frozen = any(tensor.is_cpu and (copies or tensor.ndim) for tensor in taken)
        elif node.op == "call_function":
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            frozen = bool(made) and (is_random or any(tensor.is_cuda for tensor in taken))
        else:
            frozen = node.op == "placeholder" and bool(node.users)
        if frozen:
            culprit = node.target if node.op == "call_function" else "a tensor that it reads"
            raise NotCapturable(
                f"{culprit} involves the CPU, which a CUDA graph would freeze; keep every tensor "
                "on the GPU, as a buffer or with device=observation.device"
            )
        return result
