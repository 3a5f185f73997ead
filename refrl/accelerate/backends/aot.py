"""Compiles a trace for the CPU, or finds it in the cache."""

import dataclasses
import pickle
import subprocess
import sys
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import torch
from torch import Tensor

from refrl.accelerate import libraries
from refrl.accelerate.backends.numbers import lift_numbers
from refrl.accelerate.backends.plan import Program
from refrl.accelerate.backends.record import extent, record
from refrl.accelerate.backends.rules import DECOMPOSITIONS
from refrl.accelerate.capture.layout import NotCapturable
from refrl.accelerate.capture.trace import Trace
from refrl.accelerate.matmul.convolution import CONVOLUTIONS
from refrl.accelerate.matmul.product import own_product
from refrl.accelerate.matmul.routes import PRODUCTS, Products, reroute
from refrl.base.errors import say
from refrl.base.machine import cxx_compiler

# From inputs to outputs. If the flag allows it to lend them, its next call may overwrite those.
Code = Callable[[list[Tensor], bool], list[Tensor]]
# A build depends on these files too.
RECIPE = ("record.py", "inductor.py", "plan.py", "rules.py", "runner.cpp")


def has_compiler() -> bool:
    """Whether the compiler that Inductor will call answers."""
    command = [cxx_compiler(), "/help" if sys.platform == "win32" else "--version"]
    try:
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode
    except OSError:
        return False


def compile_trace(trace: Trace, leaves: list[Tensor], products: Products, name: str) -> Code:
    """Code that takes the arguments' tensors and the state, and returns the outputs."""
    graph, numbers = lift_numbers(trace.graph)
    examples = [tensor.detach() for tensor in (*leaves, *trace.state, *numbers)]
    if any(tensor.is_cuda for tensor in examples):
        raise NotCapturable("its arguments are on the CPU, and other tensors of it on the GPU")
    _refuse_overlaps(trace, leaves)
    multiplies = any(node.target in (*PRODUCTS, *CONVOLUTIONS) for node in graph.graph.nodes)
    own = [found] if products.own and multiplies and (found := own_product()) else []
    products = products._replace(own=bool(own))

    def build() -> tuple[bytes, bytes]:
        if not has_compiler():
            raise NotCapturable("it runs on the CPU, and no C++ compiler was found")
        say(f"Compiling {name}. Later runs with these settings reuse the result.")
        library, plan = record(reroute(graph, examples, products, DECOMPOSITIONS), examples, own)
        return library, pickle.dumps(plan)

    shapes = [(leaf.shape, leaf.dtype, leaf.device) for leaf in leaves]
    recipe = [Path(__file__).with_name(file).read_bytes() for file in RECIPE]
    what = dataclasses.replace(trace, graph=graph).fingerprint(), shapes
    how = products.identity(), recipe, torch.get_num_threads()
    library, plan = libraries.load((what, how), build)
    return Program(pickle.loads(plan), [library, *own], numbers)


def _refuse_overlaps(trace: Trace, leaves: list[Tensor]) -> None:
    """Compiled code takes its inputs to be apart, so it would read one before the other's write."""
    written = {*trace.written_arguments, *(len(leaves) + i for i in trace.written_state)}
    spans = [
        (start := tensor.data_ptr(), start + extent(tensor) * tensor.itemsize, i in written)
        for i, tensor in enumerate([*leaves, *trace.state])
    ]
    for (start, end, writes), (other_start, other_end, other_writes) in combinations(spans, 2):
        if (writes or other_writes) and start < other_end and other_start < end:
            raise NotCapturable("it changes a tensor that it also reaches through another view")
