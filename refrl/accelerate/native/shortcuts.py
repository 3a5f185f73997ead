"""The functions of module.cpp once it is loaded, and until then what stands in for them."""

import ctypes
import functools
import sys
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


def load_shortcuts() -> None:
    if sys.platform == "linux":
        vars(shortcuts).update(_built())


@functools.cache
def _built() -> dict[str, Any]:
    """For this Python, torch and NumPy. Says once why, if that fails."""
    home = Path(torch.__file__).parent
    headers = sysconfig.get_path("include"), home / "include", np.get_include()
    flags = ["-O1", "-std=c++2a", "-w", *[f"-I{folder}" for folder in headers], f"-L{home / 'lib'}"]
    try:
        library = libraries.from_source(SOURCE, [*flags, "-lc10", "-ltorch_cpu", "-ltorch_python"])
    except OSError as error:
        say(f"Warning: small networks train more slowly, because {error}")
        return {}
    # Where a Python tensor points to torch's own object depends on the release.
    example = torch.empty(0)
    words = (ctypes.c_void_p * (Tensor.__basicsize__ // 8)).from_address(id(example))
    functions = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3, ctypes.c_int)(("functions", library))
    return functions(Tensor, TensorDict, list(words).index(example._cdata)) | {"library": library}
