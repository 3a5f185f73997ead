"""The totals of finished episodes, which travel in a collected batch."""

import warnings

import numpy as np
from tensordict import TensorDict

from refrl.base.transfer import fetch

# Where an episode ends: its raw return, its length, its success, whether it has one, and the
# sums of env.info_keys.
EPISODE_TOTALS = "episode_totals"
SCORE, LENGTH, SUCCESS, HAS_SUCCESS, INFO = range(5)
NO_EPISODES = np.empty((0, INFO))


def episodes_in(steps: TensorDict) -> np.ndarray:
    """A row of totals for each episode that ends in a collected batch."""
    if (found := steps.get(EPISODE_TOTALS, None)) is None:
        warnings.warn(f"A batch without {EPISODE_TOTALS} logs no train/return.", stacklevel=4)
        return NO_EPISODES
    totals = (found if found.is_cpu else fetch({0: found})[0]).numpy()
    ends = totals[..., LENGTH].nonzero()
    return totals[ends] if len(ends[0]) else NO_EPISODES
