"""Small datasets made on first use. Most of each is wrong on purpose, so that cloning fails."""

import math
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from filelock import FileLock

from refrl.base import files
from refrl.base.errors import InputError, say
from refrl.base.seeds import derive_seed, make_generator
from refrl.datasets.d4rl import open_file
from refrl.datasets.source import Source, Task

VERSION = 1  # part of the cached file's name: raise it whenever the data would change
TRANSITIONS = 40_000
GOOD_SHARE = 0.25
FIELDS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


def _swing_pendulum(observation: np.ndarray, good: bool, generator: np.random.Generator) -> Any:
    """Pumps energy in and then balances. The bad controller does just the opposite."""
    cos, sin, speed = observation.tolist()
    if cos > 0.85:
        torque = -10 * math.atan2(sin, cos) - 2 * speed
    else:
        missing_energy = 15 * (1 - cos) - speed**2 / 2
        torque = math.copysign(1, speed) * missing_energy
    torque = min(max(torque, -1.8), 1.8) * (1 if good else -1) + generator.normal(0, 0.5)
    return np.array([min(max(torque, -2), 2)], np.float32)


def _balance_pole(observation: np.ndarray, good: bool, generator: np.random.Generator) -> Any:
    """Pushes the cart under the pole. The bad controller is blind to speeds, and overshoots."""
    position, speed, angle, spin = observation.tolist()
    if generator.random() < 0.2:
        return int(generator.integers(2))
    return int((angle + 0.3 * spin + 0.03 * position + 0.08 * speed if good else angle) > 0)


@dataclass(frozen=True)
class Demo:
    task: str
    control: Callable[[np.ndarray, bool, np.random.Generator], Any]
    # The steps between which the good controller takes over; or else it gets whole episodes.
    takeover: tuple[int, int] | None = None


DEMOS = {
    "demo/pendulum": Demo("Pendulum-v1", _swing_pendulum, takeover=(100, 200)),
    "demo/cartpole": Demo("CartPole-v1", _balance_pole),
}


def open_demo(name: str) -> Source:
    path = files.cache_dir() / "datasets" / f"{name.replace('/', '-')}-v{VERSION}.npz"
    if not zipfile.is_zipfile(path):
        try:
            _make(name, path)
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error}). Set REFRL_CACHE to a folder that can."
            ) from error
    return replace(open_file(path), task=Task(DEMOS[name].task))


def _make(name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # the jobs of a sweep all start at once
        if zipfile.is_zipfile(path):
            return
        say(f"Making {name}, once, in {path}")
        arrays = _record(DEMOS[name])
        with files.replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)


def _record(demo: Demo) -> dict[str, np.ndarray]:
    generator = make_generator(0, demo.task, "control")
    rows: list[tuple[Any, ...]] = []
    good_rows = 0
    with gym.make(demo.task, disable_env_checker=True) as env:
        while len(rows) < TRANSITIONS:
            if demo.takeover:
                first_good_row = len(rows) + int(generator.integers(*demo.takeover))
            else:
                first_good_row = 0 if good_rows < GOOD_SHARE * len(rows) else sys.maxsize
            observation, _ = env.reset(seed=derive_seed(0, demo.task, len(rows)))
            terminated = truncated = False
            while not (terminated or truncated):
                good = len(rows) >= first_good_row
                action = demo.control(observation, good, generator)
                following, reward, terminated, truncated, _ = env.step(action)
                rows.append((observation, action, reward, following, terminated, truncated))
                observation = following
                good_rows += good
    return dict(zip(FIELDS, map(np.array, zip(*rows, strict=True)), strict=True))
