"""One seed, many independent random streams."""

import zlib

import numpy as np


def derive_seed(seed: int, *stream: str | int) -> int:
    """The 31-bit seed of a named stream. Unlike `seed + i`, it is unrelated to other runs'."""
    path = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in stream]
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)


def final_evaluation_seed(seed: int) -> int:
    """Of a run's score, which `refrl eval` repeats."""
    return derive_seed(seed, "final evaluation")


def make_generator(seed: int, *stream: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *stream))
