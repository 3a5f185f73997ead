"""Builds product.cpp, and offers it as an operator that compiled code calls without Python."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refrl.accelerate import libraries
from refrl.base.errors import say
from refrl.base.machine import cpu_is_amd

SOURCE = Path(__file__).with_suffix(".cpp")
FLAGS = ["-O3", "-std=c++17", "-mavx2", "-mfma", "-mpopcnt", "-mbmi"]
INSTRUCTION_SETS = {"AVX2": [], "AVX512": ["-mavx512f"]}  # by torch's names, with their flags
LEAST_SHARE = 500_000  # multiply-adds that are worth waking a thread for


@torch.library.custom_op("refrl::product", mutates_args=())
def product(a: Tensor, b: Tensor) -> Tensor:
    """`mm` or `bmm`, for float32 tensors on the CPU with any strides and no size of 0."""
    return a @ b


product.register_fake(lambda a, b: a.new_empty(*a.shape[:-1], b.shape[-1]))


class Call(NamedTuple):
    """Of a kernel in product.cpp, which fills `result`."""

    kernel: str
    arguments: list[Tensor | int]
    threads: int
    result: Tensor


def threads_for(multiply_adds: int) -> int:
    return max(1, min(torch.get_num_threads(), multiply_adds // LEAST_SHARE))


def product_call(a: Tensor, b: Tensor) -> Call:
    result = a.new_empty(*a.shape[:-1], b.shape[-1])
    a, b = (a, b) if a.ndim == 3 else (a[None], b[None])
    arguments: list[Tensor | int] = [a, *a.stride(), b, *b.stride(), result, *a.shape, b.shape[2]]
    return Call("product", arguments, threads_for(a.numel() * b.shape[2]), result)


# For each operator that is such a kernel.
CALLS: dict[Any, Callable[..., Call]] = {torch.ops.refrl.product.default: product_call}


@functools.cache
def own_product() -> ctypes.CDLL | None:
    """Load it for this processor, or say once why that failed."""
    instructions = torch.backends.cpu.get_cpu_capability()
    # A Xeon multiplies AVX-512 vectors faster than it loads them, so two rows share each load.
    sparse_rows = 2 if instructions == "AVX512" and not cpu_is_amd() else 1
    try:
        return load_product(instructions, sparse_rows)
    except OSError as error:
        say(f"Warning: torch's matrix products are used, because {error}")
        return None


def load_product(instructions: str, sparse_rows: int) -> ctypes.CDLL:
    flags = [*FLAGS, *INSTRUCTION_SETS[instructions], f"-DSPARSE_ROWS={sparse_rows}"]
    return libraries.from_source(SOURCE, flags)
