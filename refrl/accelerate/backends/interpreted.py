"""Runs a trace one operation at a time: eager's results, without autograd or modules."""

import torch
from torch import Tensor

from refrl.accelerate.backends.aot import Code
from refrl.accelerate.capture.trace import Trace
from refrl.accelerate.matmul.routes import Products


def interpret(trace: Trace, leaves: list[Tensor], products: Products, name: str) -> Code:
    forward = trace.graph.forward

    def run(inputs: list[Tensor], lends: bool) -> list[Tensor]:
        with torch.no_grad(), products.eagerly():
            return [output.clone() for output in forward(*inputs)]  # one may be a view of state

    return run
