"""A dataset of noise for the offline rows. Both sides get the same one."""

from pathlib import Path

import numpy as np

from .rows import ACTION_SIZE, OBSERVATION_SIZE

TRANSITIONS = 100_000
EPISODE_LENGTH = 1000


def write_dataset(path: Path) -> None:
    random = np.random.default_rng(0)
    observations = random.standard_normal((TRANSITIONS + 1, OBSERVATION_SIZE), np.float32)
    np.savez(
        path,
        observations=observations[:-1],
        next_observations=observations[1:],
        actions=random.uniform(-1, 1, (TRANSITIONS, ACTION_SIZE)).astype(np.float32),
        rewards=random.standard_normal(TRANSITIONS, np.float32),
        terminals=np.zeros(TRANSITIONS, bool),
        timeouts=np.arange(1, TRANSITIONS + 1) % EPISODE_LENGTH == 0,
    )
