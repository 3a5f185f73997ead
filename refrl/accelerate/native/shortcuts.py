"""The functions of module.cpp once it is loaded, and until then what stands in for them."""

import ctypes
import functools
import sysconfig
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from refrl.accelerate import libraries
from refrl.base.errors import say
from refrl.base.transfer import Fields

SOURCE = Path(__file__).with_name("module.cpp")


@dataclass
class Shortcuts:
    """The headers say what each does. A caller goes the long way if it is told None or False."""

    library: ctypes.CDLL | None = None
    describe_arguments: Callable[[Any, list[Tensor]], bytes] | None = None
    describe_state: Callable[[list[Any], list[Any], list[Tensor]], bytes | None] = lambda *_: None
    surely_finite: Callable[[np.ndarray], bool] = lambda _: False
    store: Callable[[dict[Any, Any], int, dict[Any, np.ndarray]], bool] = lambda *_: False
    integers: Callable[[Any, int, int], Tensor | None] = lambda *_: None
    take: Callable[[Fields, Tensor], Fields | None] = lambda *_: None
    put: Callable[[Fields, int, Fields], bool] = lambda *_: False
    addresses: Callable[[list[Tensor]], bytes] = lambda tensors: bytes(
        array("q", map(Tensor.data_ptr, tensors))
    )
    copies: Callable[[list[Tensor]], list[Tensor]] = lambda tensors: [*map(Tensor.clone, tensors)]


shortcuts = Shortcuts()


@functools.cache
def load_shortcuts() -> None:
    """Build them for this Python and torch, or say once why that failed."""
    home, python = Path(torch.__file__).parent, sysconfig.get_path("include")
    flags = ["-O1", "-std=c++20", "-w", f"-I{python}", f"-I{home / 'include'}", f"-L{home / 'lib'}"]
    flags += [f"-I{np.get_include()}", f'-DNUMPY="{np.__version__}"']  # another needs a new build
    flags += ["-lc10", "-ltorch_cpu", "-ltorch_python"]
    try:
        library = libraries.from_source(SOURCE, flags)
    except OSError as error:
        say(f"Warning: small networks run up to a fifth slower, because {error}")
        return
    # Where a Python tensor points to torch's own object depends on the release.
    example = torch.empty(0)
    place = [*(ctypes.c_void_p * 4).from_address(id(example))].index(example._cdata)
    functions = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3, ctypes.c_int)(("functions", library))
    vars(shortcuts).update(functions(torch._C.TensorBase, TensorDict, place), library=library)
