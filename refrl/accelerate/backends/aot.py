"""Compiles a trace for the CPU, or finds it in the cache."""

import dataclasses
import pickle
import subprocess
import sys
from array import array
from collections.abc import Callable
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
from refrl.accelerate.native.shortcuts import shortcuts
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
    refuse_overlaps = Overlaps(trace, leaves).refuse
    refuse_overlaps(shortcuts.addresses(leaves + trace.state))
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
    return Program(pickle.loads(plan), [library, *own], numbers, refuse_overlaps)


class Overlaps:
    """Compiled code takes its inputs to be apart, so it would read one before the other's write."""

    def __init__(self, trace: Trace, leaves: list[Tensor]) -> None:
        written = {*trace.written_arguments, *(len(leaves) + i for i in trace.written_state)}
        inputs = enumerate([*leaves, *trace.state])
        self._kinds = [(extent(each) * each.itemsize, i in written) for i, each in inputs]
        # Arguments move in every call, so only those of a function that writes to one are followed.
        self._first = 0 if trace.written_arguments else 8 * len(leaves)
        self._checked: bytes | None = None

    def refuse(self, addresses: bytes) -> None:
        if addresses[self._first :] == self._checked:
            return
        end = written_end = 0
        for start, (size, writes) in sorted(zip(array("q", addresses), self._kinds, strict=True)):
            if size and start < (end if writes else written_end):
                raise NotCapturable("it changes a tensor that it also reaches through another view")
            end, written_end = max(end, start + size), max(written_end, (start + size) * writes)
        self._checked = addresses[self._first :]
