"""Where replay's arrays live, and whether they fit there."""

import math
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from omegaconf import DictConfig

from refrl.base.errors import InputError, say

GPU_SHARE = 0.8  # of its free memory; the rest is for the update


def free_memory() -> int:
    """A container's or a Slurm job's limit counts too."""
    limits = [psutil.virtual_memory().available]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text(encoding="utf-8").splitlines() if groups.exists() else []:
        group = Path("/sys/fs/cgroup", line.removeprefix("0::/"))
        for limit in (folder / "memory.max" for folder in (group, *group.parents)):
            if limit.exists() and (text := limit.read_text(encoding="utf-8").strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def write_around(ring: Any, start: int, rows: Any) -> None:
    """Write from `start`, and go on at the ring's beginning."""
    count, room = len(rows), len(ring) - start
    if count <= room:
        ring[start : start + count] = rows
    else:
        ring[start:], ring[: count - room] = rows[:room], rows[room:]


class Memory:
    """Allocates on a device, or in nameless files that vanish with the process."""

    def __init__(self, settings: DictConfig, training: torch.device, size: int) -> None:
        """`size` is in bytes. With `auto`, what does not fit the GPU stays in host memory."""
        wanted, scratch_dir = settings.get("device", "auto"), settings.scratch_dir
        self._folder = Path(scratch_dir).expanduser() if scratch_dir else None
        self.is_mapped, self._size = self._folder is not None, size
        self.device = torch.device("cpu") if self.is_mapped or wanted == "cpu" else training
        names = ("auto", self.device.type, f"{self.device.type}:{self.device.index or 0}")
        if wanted not in names:
            cause = "replay_buffer.scratch_dir" if self.is_mapped else f"device={training}"
            raise InputError(f"replay_buffer.device={wanted} contradicts {cause}. Set it to auto.")
        on_gpu = wanted == "auto" and self.device.type == "cuda"
        if on_gpu and size > GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            say(f"Replay's {size / 1e9:,.1f} GB do not fit the GPU, and stay in host memory.")
            self.device = torch.device("cpu")

    def require(self, rows: int) -> None:
        ways_out = "Lower replay_buffer.size, or set replay_buffer.scratch_dir to keep it on disk."
        if self._folder:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self._folder).close()
            except OSError as error:
                raise InputError(f"replay_buffer.scratch_dir cannot be written: {error}") from error
            place, free = f"the disk of {self._folder}", shutil.disk_usage(self._folder).free
            ways_out = "Lower replay_buffer.size, or point replay_buffer.scratch_dir elsewhere."
        elif self.device.type == "cuda":
            place, free = "the GPU", torch.cuda.mem_get_info(self.device)[0]
            ways_out = "Lower replay_buffer.size, or set replay_buffer.device=cpu."
        else:
            place, free = "memory", free_memory()
        if self._size > free:
            raise InputError(
                f"A replay buffer of {rows:,} frames needs {self._size / 1e9:,.1f} GB, but "
                f"{place} has {free / 1e9:,.1f} GB free. {ways_out}"
            )

    def require_more(self, rows: int, size: int) -> None:
        self._size = size
        self.require(rows)

    def enlarged(self, ring: torch.Tensor, length: int, used: int) -> torch.Tensor:
        larger = self.empty((length, *ring.shape[1:]), ring.dtype)
        larger[:used] = ring[:used]
        return larger

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if not (self._folder and size):
            return torch.empty(shape, dtype=dtype, device=self.device)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            if sys.platform == "linux":  # a sparse file on a full disk would end in SIGBUS
                os.posix_fallocate(file.fileno(), 0, size)
            mapped = np.memmap(file, np.uint8, "w+", shape=size)
        return torch.from_numpy(mapped).view(dtype).view(shape)
