"""Compiles a trace with AOTInductor, and caches the result as one file."""

import dataclasses
import functools
import hashlib
import logging
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, fx

from refrl.accelerate.backends.numbers import lift_numbers
from refrl.accelerate.capture.layout import NotCapturable
from refrl.accelerate.capture.trace import Trace
from refrl.accelerate.matmul.product import DECLARATION, OPERATOR, has_product
from refrl.accelerate.matmul.routes import PRODUCTS, Products, reroute
from refrl.base.errors import say
from refrl.base.files import cache_dir, damage_in, replacing
from refrl.base.global_rng import forked_randomness
from refrl.base.machine import cpu_identity, cxx_compiler

Code = Callable[[list[Tensor]], list[Tensor]]

OPTIONS = {
    "fallback_random": True,  # eager's random numbers, from eager's generator
    "compile_threads": 1,  # no pool of processes for a killed run to leave behind
    "cpp.vec_isa_ok": True,  # trust the CPU's flags instead of compiling test programs
    "aot_inductor.enable_line_tables": False,
    "aot_inductor.custom_ops_to_c_shims": {OPERATOR: [DECLARATION]},
}
if torch.__version__ < "2.13":  # these passes would swap random draws, which 2.13 holds in order
    OPTIONS |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}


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
    examples = tuple(tensor.detach() for tensor in (*leaves, *trace.state, *numbers))
    if any(tensor.is_cuda for tensor in examples):
        raise NotCapturable("its arguments are on the CPU, and other tensors of it on the GPU")
    multiplies = any(node.target in PRODUCTS for node in graph.graph.nodes)
    products = products._replace(own=products.own and multiplies and has_product())
    key = _key(dataclasses.replace(trace, graph=graph), leaves, products)
    path = cache_dir() / "compiled" / f"{key}.pt2"
    path.parent.mkdir(parents=True, exist_ok=True)
    code = _load(path)
    if code is None:
        with FileLock(path.with_suffix(".lock")):  # the jobs of a sweep wait for one of them
            code = _load(path)
            if code is None:
                if not has_compiler():
                    raise NotCapturable("it runs on the CPU, and no C++ compiler was found")
                say(f"Compiling {name}. Later runs with these settings reuse the result.")
                _build(reroute(graph, examples, products), examples, path)
                code = _open(path)
    return lambda inputs: code(inputs + numbers)


def _key(trace: Trace, leaves: list[Tensor], products: Products) -> str:
    """Covers the CPU, because machines of different kinds may share a home folder."""
    shapes = [(leaf.shape, leaf.dtype, leaf.device) for leaf in leaves]
    machine = (torch.__version__, cpu_identity(), torch.get_num_threads())
    identity = repr((trace.fingerprint(), shapes, machine, products.identity(), OPTIONS))
    return hashlib.sha256(identity.encode()).hexdigest()


def _open(path: Path) -> Code:
    # The public `aoti_load_package` wraps this loader, but imports all of Inductor first.
    loader: Any = torch._C._aoti.AOTIModelPackageLoader
    return loader(str(path), "model", True, 1, -1).boxed_run


def _load(path: Path) -> Code | None:
    try:
        return _open(path) if path.exists() and not damage_in(path) else None
    except RuntimeError:  # damaged: build it again
        return None


def _build(graph: fx.GraphModule, examples: tuple[Tensor, ...], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package, config
    from torch._inductor.utils import fresh_cache

    known = config.get_config_copy()  # older releases lack some options, and do without them
    options = {name: value for name, value in OPTIONS.items() if name in known}
    # Inductor works in a folder of its own, so a kill can leave nothing half-written for later.
    with tempfile.TemporaryDirectory(prefix="refrl-", ignore_cleanup_errors=True) as scratch:
        with fresh_cache(dir=scratch, delete=False), _quiet(), forked_randomness(), torch.no_grad():
            program, package = torch.export.export(graph, examples), Path(scratch, "code.pt2")
            build = functools.partial(aoti_compile_and_package, program, package_path=str(package))
            try:
                build(inductor_configs=dict(options))
            except Exception:  # precompiled headers are shared, so a kill may have damaged them
                build(inductor_configs=options | {"aot_inductor.precompile_headers": False})
        with replacing(path) as file:
            file.write(package.read_bytes())


@contextmanager
def _quiet() -> Iterator[None]:
    """Inductor's warnings concern its own internals; its failures are raised."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
