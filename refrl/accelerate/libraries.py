"""The cache of compiled libraries."""

import ctypes
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from refrl.base.files import cache_dir, replacing
from refrl.base.machine import cpu_identity, cxx_compiler


def path_for(identity: Any) -> Path:
    """Covers the CPU, because machines of different kinds may share a home folder."""
    name = hashlib.sha256(repr((identity, torch.__version__, cpu_identity())).encode()).hexdigest()
    return cache_dir() / "compiled" / f"{name}.so"


def load(identity: Any, build: Callable[[], tuple[bytes, bytes]]) -> tuple[ctypes.CDLL, bytes]:
    """A library, and the notes that `build` returns with it. It is built if missing or damaged."""
    path = path_for(identity)
    path.parent.mkdir(parents=True, exist_ok=True)
    if (notes := _checked_notes(path)) is None:
        with FileLock(path.with_suffix(".lock")):  # the jobs of a sweep wait for one of them
            if (notes := _checked_notes(path)) is None:
                library, notes = build()
                with replacing(path) as file:
                    file.write(library)
                with replacing(path.with_suffix(".notes")) as file:
                    file.write(hashlib.sha256(library + notes).digest() + notes)
    return ctypes.CDLL(str(path)), notes


def from_source(source: Path, flags: list[str]) -> ctypes.CDLL:
    """One of refrl's own, from a file and the headers beside it. Raises `OSError` if that fails."""

    def build() -> tuple[bytes, bytes]:
        with tempfile.TemporaryDirectory(prefix="refrl-") as scratch:
            library = Path(scratch, "library.so")
            command = [cxx_compiler(), str(source), "-shared", "-fPIC", *flags, "-o", str(library)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode:
                raise OSError(f"{command[0]} could not build {source.name}: {result.stderr[:600]}")
            return library.read_bytes(), b""

    files = source, *sorted(source.parent.glob("*.h"))
    versions = sys.version, np.__version__  # of headers that it may include
    return load(([file.read_bytes() for file in files], flags, versions), build)[0]


def _checked_notes(path: Path) -> bytes | None:
    """Loading a truncated library would end the process with SIGBUS."""
    try:
        library, stored = path.read_bytes(), path.with_suffix(".notes").read_bytes()
    except FileNotFoundError:
        return None
    checksum, notes = stored[:32], stored[32:]
    return notes if hashlib.sha256(library + notes).digest() == checksum else None
