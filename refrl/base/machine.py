"""The machine a run is on: its device, processor, compiler and allocator."""

import contextlib
import ctypes
import functools
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from refrl.base.errors import InputError
from refrl.base.world import world

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@contextlib.contextmanager
def keeping_torch_settings() -> Iterator[None]:
    """Puts back what a run sets for the whole process."""
    matmul, cudnn, threads = (
        torch.backends.cuda.matmul,
        torch.backends.cudnn,
        torch.get_num_threads(),
    )
    flags = [
        (matmul, "allow_tf32"),
        *((cudnn, n) for n in ("allow_tf32", "deterministic", "benchmark")),
    ]
    before = [getattr(owner, name) for owner, name in flags]
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        for (owner, name), value in zip(flags, before, strict=True):
            if getattr(owner, name) != value:
                setattr(owner, name, value)


def select_device(name: str) -> torch.device:
    """`auto` never picks mps: networks of this size run faster on Apple's CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if world.size > 1 and name != "cpu":
        if name != "cuda":
            raise InputError(f"device={name} is one device for all processes. Use cuda or cpu.")
        name = f"cuda:{os.getenv('LOCAL_RANK', world.rank)}"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= (found := torch.cuda.device_count()):
            raise InputError(f"device={name}: torch finds {found} CUDA devices. Use device=cpu.")
        torch.cuda.set_device(device.index or 0)  # whose generator is the one that is saved
        # By default cuDNN rounds float32 to TF32's 10 bits, and adds in an order that varies.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("device=mps: torch finds no Apple GPU. Use device=cpu.")
    return device


@functools.cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first_core = path.read_text(encoding="utf-8").split("\n\n")[0] if path.exists() else ""
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def cpu_name() -> str:
    name = _cpu_info().get("model name") or platform.processor() or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def hardware_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def cpu_identity() -> str:
    """Equal on two machines only if code built for one runs on the other."""
    flags = _cpu_info().get("flags") or _cpu_info().get("Features") or platform.node()
    return f"{platform.system()} {platform.libc_ver()} {cpu_name()} {flags}"


def cpu_is_amd() -> bool:
    return "AuthenticAMD" in (_cpu_info().get("vendor_id") or platform.processor())


def cxx_compiler() -> str:
    """The one that Inductor calls."""
    return os.environ.get("CXX", {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++"))


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and every update then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # its limit; replay's arrays stay mapped
        mallopt(M_TRIM_THRESHOLD, 512 << 20)
