"""The global random generators of Python, NumPy and torch: seeding, saving and forking them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from refrl.base.seeds import derive_seed


def seed_globals(seed: int, stream: str) -> None:
    random.seed(derive_seed(seed, stream, "python"))
    np.random.seed(derive_seed(seed, stream, "numpy"))
    torch.manual_seed(derive_seed(seed, stream, "torch"))


def rng_state(python: bool = True) -> dict[str, Any]:
    """`python=False` covers only torch's generators."""
    state: dict[str, Any] = {"torch": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    if torch.backends.mps.is_available():
        state["mps"] = torch.mps.get_rng_state()
    if python:
        legacy: Any = np.random.get_state()
        state |= {
            "numpy": (legacy[0], legacy[1].tolist(), *legacy[2:]),
            "python": random.getstate(),
        }
    return state


def restore_rng(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
    if "mps" in state and torch.backends.mps.is_available():
        torch.mps.set_rng_state(state["mps"])
    if "python" in state:
        np.random.set_state(state["numpy"])
        random.setstate(state["python"])


@contextmanager
def forked_randomness(python: bool = True) -> Iterator[None]:
    """Whatever is drawn or seeded inside leaves the global generators as they were."""
    state = rng_state(python)
    try:
        yield
    finally:
        restore_rng(state)
