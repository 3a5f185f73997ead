"""Checkpoint files: plain tensors, written whole or not at all, verified when read."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from refrl.base.errors import InputError, RunError, say
from refrl.base.files import PARTIAL, damage_in, despite_readers, raise_unless_damage, replacing
from refrl.base.run_folder import FORMAT, refuse_newer_format
from refrl.base.world import world

ARRAY, BYTES = "<numpy array>", "<bytes>"  # these mark a tensor with what it was


def _plain(value: Any) -> Any:
    """Only what `weights_only` loads again."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        if tensor.untyped_storage().nbytes() <= tensor.nbytes:
            return tensor
        # torch saves a view's whole storage. Through NumPy it gets its own, without a copy.
        shareable = tensor.is_contiguous() and tensor.dtype != torch.bfloat16
        return torch.from_numpy(tensor.numpy()) if shareable else tensor.clone()
    if isinstance(value, np.ndarray):
        return {ARRAY: torch.from_numpy(value.copy())}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, bytes):
        return {BYTES: torch.from_numpy(np.frombuffer(value, np.uint8).copy())}
    if value is None or isinstance(value, int | float | str | torch.device | torch.dtype):
        return value
    raise RunError(
        f"A tracked state_dict holds a {type(value).__name__}. A checkpoint takes tensors, arrays, "
        "numbers, text, and lists and dicts of those."
    )


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {ARRAY}:
            return value[ARRAY].numpy().copy()
        if value.keys() == {BYTES}:
            return value[BYTES].numpy().tobytes()
        return {key: _restored(item) for key, item in value.items()}
    return type(value)(map(_restored, value)) if type(value) in (list, tuple) else value


class Damaged(InputError):
    """A checkpoint cannot be read, though an older one may be."""


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        if damage := damage_in(path):
            raise ValueError(damage)
        state = torch.load(path, "cpu", weights_only=True, mmap=sys.platform != "win32")
    except Exception as error:
        raise_unless_damage(error, path)
        raise Damaged(f"{path} is damaged ({error!s:.100}).") from error
    refuse_newer_format(state, path)
    return _restored(state)


class Checkpoints:
    """A step counts once the first process has saved it, which it does after the others."""

    def __init__(self, run_folder: Path, rank: int = 0) -> None:
        self._firsts = run_folder / "checkpoints"
        self.folder = self._firsts / f"rank_{rank}" if rank else self._firsts

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("step_*.pt"))

    def save(self, step: int, state: dict[str, Any], keep: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for leftover in self.folder.glob(f"*{PARTIAL}"):
            leftover.unlink()
        path = self.folder / f"step_{step:012d}.pt"
        with replacing(path) as file:
            torch.save(_plain({"format": FORMAT, **state}), file)
        kept = [file for file in self.files() if file <= path][-keep:]
        if self.folder != self._firsts:
            kept = [path, *(file for file in self.files() if (self._firsts / file.name).exists())]
        for old in set(self.files()) - set(kept):
            despite_readers(old.unlink)

    def load(self, latest: float = math.inf) -> dict[str, Any] | None:
        """The newest checkpoint that is whole; None if there never was one."""
        files = self.files()
        for path in reversed(files):
            try:
                if latest == math.inf or path.name <= f"step_{latest:012d}.pt":
                    return read_checkpoint(path)
            except Damaged as error:
                say(f"Warning: {error} Skipping it.", in_any_process=True)
        if files:
            raise InputError(f"Every checkpoint in {self.folder} is damaged.")
        return None

    def load_common(self) -> dict[str, Any] | None:
        """The newest that is whole in every process."""
        state = self.load() if world.leads else None
        step = world.share(state["counters"][0] if state else None)
        while step is not None:
            if not (state and state["counters"][0] <= step) and not (state := self.load(step)):
                raise InputError(
                    f"{self.folder} is empty, so the run cannot go on. init_from= takes weights."
                )
            steps = world.gather(state["counters"][0])
            if (step := min(steps)) == max(steps):
                break
        return state
