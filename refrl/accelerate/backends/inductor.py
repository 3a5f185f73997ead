"""How Inductor is set up for a build: its options, and the work that it is spared."""

import functools
import gc
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from refrl.accelerate.backends.rules import mend
from refrl.accelerate.capture.no_waits import replaced

OPTIONS = {
    "fallback_random": True,  # eager's random numbers, from eager's generator
    "compile_threads": 1,  # no pool of processes for a killed run to leave behind
    "cpp.vec_isa_ok": True,  # trust the CPU's flags instead of compiling test programs
    "fx_graph_cache": False,
    "cpp_cache_precompile_headers": False,  # that takes as long as reading them for four graphs
    "post_grad_custom_post_pass": mend,
    "aot_inductor.enable_line_tables": False,
}
if torch.__version__ < "2.13":  # these passes would swap random draws, which 2.13 holds in order
    OPTIONS |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}


@contextmanager
def configured(options: dict[str, Any]) -> Iterator[None]:
    """With these beside `OPTIONS`. Its warnings concern its own internals; failures are raised."""
    from torch._inductor import config

    known = config.get_config_copy()  # older releases lack some options, and do without them
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        # Python would search Inductor's many objects for cycles again and again.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(0)
        _spare_work(stack)
        with config.patch({k: v for k, v in (OPTIONS | options).items() if k in known}):
            yield


def _spare_work(stack: ExitStack) -> None:
    """These names are private, so later releases are left alone."""
    if torch.__version__ >= "2.17":
        return
    from torch._inductor.cpu_vec_isa import VecISA
    from torch._inductor.dtype_propagation import DtypePropagationOpsHandler as Singleton

    # Test programs for bfloat16 and int8 products, which are never Inductor's here.
    stack.enter_context(replaced(VecISA, "check_build", lambda *_: False))
    # It would list its rules anew for each line of code that it writes.
    stack.enter_context(replaced(Singleton, "__init__", functools.cache(Singleton.__init__)))
