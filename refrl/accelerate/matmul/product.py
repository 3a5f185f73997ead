"""Builds product.cpp, and offers it as an operator that compiled code calls without Python."""

import ctypes
import functools
import hashlib
import subprocess
import tempfile
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from refrl.accelerate.capture.layout import NotCapturable
from refrl.base.errors import say
from refrl.base.files import cache_dir, replacing
from refrl.base.machine import cpu_identity, cxx_compiler

SOURCE = Path(__file__).with_suffix(".cpp")
HEADER = SOURCE.with_name("vectors.h")
FLAGS = ["-O3", "-std=c++17", "-shared", "-fPIC", "-mavx2", "-mfma", "-mpopcnt", "-mbmi"]
INSTRUCTION_SETS = {"AVX2": [], "AVX512": ["-mavx512f"]}  # by torch's names, with their flags


@torch.library.custom_op("refrl::product", mutates_args=())
def product(a: Tensor, b: Tensor) -> Tensor:
    """`torch.bmm`, for float32 tensors on the CPU with any strides and no size of 0."""
    return torch.bmm(a, b)


product.register_fake(lambda a, b: a.new_empty(*a.shape[:2], b.shape[2]))

OPERATOR = torch.ops.refrl.product.default
DECLARATION = (
    "AOTITorchError aoti_torch_cpu_product(AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*)"
)


@functools.cache
def has_product() -> bool:
    """Load it for this processor, or say once why that failed."""
    try:
        load_product(torch.backends.cpu.get_cpu_capability())
    except NotCapturable as error:
        say(f"Warning: torch's matrix products are used, because {error}")
        return False
    return True


@functools.cache
def load_product(instructions: str) -> ctypes.CDLL:
    """Make the function known to all code that this process loads from now on."""
    flags = FLAGS + INSTRUCTION_SETS[instructions]
    identity = repr(
        (SOURCE.read_bytes(), HEADER.read_bytes(), flags, torch.__version__, cpu_identity())
    )
    path = cache_dir() / "compiled" / f"{hashlib.sha256(identity.encode()).hexdigest()}.so"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        # Loading a truncated library would end the process with SIGBUS.
        checksum = path.with_suffix(".sha256")
        if not (path.exists() and checksum.exists() and checksum.read_bytes() == _digest(path)):
            _build(path, flags)
            checksum.write_bytes(_digest(path))
        return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _build(path: Path, flags: list[str]) -> None:
    home = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory(prefix="refrl-") as scratch:
        library = Path(scratch, "product.so")
        command = [cxx_compiler(), str(SOURCE), *flags, "-o", str(library)]
        command += [f"-I{home / 'include'}", f"-L{home / 'lib'}", "-ltorch_cpu"]
        compiler = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if compiler.returncode:
            raise NotCapturable(f"{command[0]} could not build {SOURCE.name}: {compiler.stderr}")
        with replacing(path) as file:
            file.write(library.read_bytes())
