"""The check that every observation and action passes."""

import math

import numpy as np

from refrl.accelerate.native.shortcuts import shortcuts

FEW = 64  # numbers, which Python adds up before NumPy has begun


def is_finite(frame: np.ndarray) -> bool:
    if shortcuts.surely_finite(frame):
        return True
    if frame.dtype.names:
        return all(is_finite(frame[name]) for name in frame.dtype.names)
    if frame.size <= FEW:
        return math.isfinite(sum(frame.ravel().tolist()))
    return frame.dtype.kind != "f" or bool(np.isfinite(frame).all())
