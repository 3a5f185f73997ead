"""A dataset's actions: the space that they imply, and their translation into the agent's terms."""

import numpy as np
from gymnasium import spaces
from omegaconf import DictConfig

from refrl.base.errors import InputError
from refrl.datasets.columns import size_of
from refrl.envs.spaces import IF_CONTINUOUS, Actions

ROUNDING = 1e-3  # how far past a bound an action may lie, as a share of half the range
LIMIT = 1 - 1e-5  # a tanh policy gives the bound itself an infinite log-probability
MOST_CHOICES = 10_000
BLOCK = 16_384


def infer_action_space(
    actions: np.ndarray, stored: spaces.Space | None, data: DictConfig, discrete: bool
) -> spaces.Space:
    """Without a simulator. The user's bounds come first, then the metadata's, then the data's."""
    if stored is not None and not isinstance(stored, spaces.Box):
        return stored
    low, high = actions.min(axis=0), actions.max(axis=0)
    if stored is not None:
        _check_size(actions, stored)
        known = Actions(stored)
        low = np.where(known.bounded, known.low, low)
        high = np.where(known.bounded, known.high, high)
    low, high = _bound(data, "action_low", low), _bound(data, "action_high", high)
    if (low > high).any():
        raise InputError(
            f"The lowest action, {low.tolist()}, is above the highest, {high.tolist()}. "
            "Check data.action_low and data.action_high."
        )
    bounded = data.action_low is not None or data.action_high is not None
    whole = not (actions % 1).any() if discrete else actions.dtype == np.int64 and not bounded
    if stored is None and whole and actions.shape[1] == 1:
        count = int(high[0]) - int(low[0]) + 1
        if count > MOST_CHOICES:
            raise InputError(
                f"Its actions are whole numbers that span {count:,} choices. Number the choices "
                f"from 0. {IF_CONTINUOUS}"
            )
        return spaces.Discrete(count, start=int(low[0]))
    shape = (stored and stored.shape) or low.shape
    return spaces.Box(low.astype(np.float32).reshape(shape), high.astype(np.float32).reshape(shape))


def _bound(data: DictConfig, key: str, default: np.ndarray) -> np.ndarray:
    if data[key] is None:
        return default
    problem = InputError(
        f"data.{key} must be a finite number or a list of {len(default)}, not {data[key]}."
    )
    try:
        bound = np.broadcast_to(np.array(data[key], np.float64), default.shape)
    except (TypeError, ValueError) as error:
        raise problem from error
    if not np.isfinite(bound).all():
        raise problem
    return bound


def check_stored_space(stored: spaces.Space | None, task: Actions) -> None:
    if stored is None:
        return
    have = Actions(stored)
    fits = have.is_continuous == task.is_continuous and have.shape == task.shape
    if not fits or not (task.is_continuous or np.array_equal(have.counts, task.counts)):
        raise InputError(f"Its actions, {stored}, do not fit the task's, {task.space}.")


def _check_size(actions: np.ndarray, space: spaces.Space) -> None:
    if actions.shape[1] != size_of(space):
        raise InputError(
            f"Its actions have size {actions.shape[1]}, which does not fit the task's, {space}."
        )


def encode_actions(actions: np.ndarray, codec: Actions) -> np.ndarray:
    """Overwrites `actions` where the dtype allows."""
    _check_size(actions, codec.space)
    encoded: np.ndarray = actions.astype(codec.dtype, copy=False).reshape(-1, *codec.shape)
    for start in range(0, len(actions), BLOCK):
        raw = actions[start : start + BLOCK]
        block = codec.encode(raw)
        if codec.is_continuous:
            wrong = codec.bounded & (np.abs(block) > (codec.scale != 0) + ROUNDING)
            block = np.where(codec.bounded, block.clip(-LIMIT, LIMIT), block)
        else:
            wrong = ((block < 0) | (block >= codec.counts)).reshape(raw.shape) | (raw % 1 != 0)
        if wrong.any():
            row = wrong.any(axis=1).argmax()
            values = ", ".join(f"{value:g}" for value in raw[row])
            raise InputError(
                f"The action in row {start + row}, [{values}], is outside {codec.space}. Actions "
                "must be stored as the environment received them, after any clipping."
            )
        encoded[start : start + BLOCK] = block
    return encoded
