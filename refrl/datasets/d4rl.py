"""Files in D4RL's layout: a row for each step, with flags where the episodes end."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from refrl.base.errors import InputError, say
from refrl.datasets import columns, tables
from refrl.datasets.d4rl_scale import REFERENCE_SCORES
from refrl.datasets.ends import settle_ends
from refrl.datasets.episodes import Episodes
from refrl.datasets.fields import Fields
from refrl.datasets.frames import Reading
from refrl.datasets.source import ReferenceScores, Source

SUFFIXES = (".hdf5", ".h5", ".npz", *tables.SUFFIXES)

LOCOMOTION_NAME = re.compile(
    f"({'|'.join(REFERENCE_SCORES)})-"
    "(random|medium|expert|mixed|medium-expert|medium-replay|full-replay|random-expert)(-v[012])?"
)


def open_file(path: Path, names: Mapping[str, Any] | None = None) -> Source:
    """`names` is `data.columns`."""
    fields = Fields(path, names or {})
    _check_headers(fields)
    known = LOCOMOTION_NAME.fullmatch(path.stem.lower().replace("_", "-"))
    return Source(
        observation_space=fields.observation_space(),
        read=partial(_read, fields),
        reference_scores=ReferenceScores("d4rl", *REFERENCE_SCORES[known[1]]) if known else None,
        is_ordered=not isinstance((names or {}).get("observations"), str | None),
    )


def _check_headers(fields: Fields) -> None:
    ids = fields.headers.get("episode")
    for name, (shape, dtype) in fields.stored.items():
        if dtype.kind not in ("biufUS" if (shape, dtype) == ids else "biuf"):
            raise InputError(f"{name} holds {dtype}, not numbers. Nothing is ever unpickled.")
        if not shape or 0 in shape:
            raise InputError(f"{name} has no rows to read: its shape is {shape}.")
    lengths = {name: shape[0] for name, (shape, _) in fields.stored.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length}" for name, length in lengths.items())
        raise InputError(f"Its arrays differ in length: {listed}.")
    shapes = {key: shape for key, (shape, _) in fields.headers.items()}
    for key in shapes if "next_observations" in fields else ():
        if key.startswith("observations") and shapes.get(f"next_{key}") != shapes[key]:
            raise InputError(f"next_{key} must have the shape of {key}, {shapes[key]}.")


def _read(fields: Fields, reading: Reading, step_limit: int | None) -> Episodes:
    def flags(field: str) -> Any:
        return columns.flags(fields.read(field), field) if field in fields else None

    def read_masks(key: str) -> np.ndarray:
        """Without next masks, an episode's last one is unknown, and allows everything."""
        known = key != "next_action_masks" or key in fields
        return fields.read(key) if known else np.ones_like(fields.read("action_masks"))

    observations = reading.frames(fields.read, "observations")
    breaks, name = np.zeros(len(observations), bool), fields.path.name
    if "episode" in fields:
        ids = fields.read("episode").reshape(len(breaks), -1)
        breaks[:-1] = (ids[1:] != ids[:-1]).any(axis=1)
        if len(np.unique(ids[np.append(breaks[:-1], True)], axis=0)) * 2 <= breaks.sum() + 1:
            say(f"Warning: episodes recur in {name}. Sort its rows by episode, then by time.")
    if "episode_starts" in fields:
        breaks[:-1] |= flags("episode_starts")[1:]
    terminals, timeouts = flags("terminals"), flags("timeouts")
    if terminals is None:  # whatever ends before its time has terminated
        terminals = breaks.copy() if timeouts is None else breaks & ~timeouts
    following = observations
    if recorded := "next_observations" in fields:
        following = reading.frames(fields.read, "next_observations")
        breaks[:-1] |= (following[:-1] != observations[1:]).any(
            axis=tuple(range(1, following.ndim))
        )
    terminated, done = settle_ends(terminals, timeouts, breaks, step_limit, name)
    apart = "action_masks" if "action_masks" in fields else None
    observations = reading.with_masks(observations, fields.read, "observations", apart)
    if recorded:
        apart = apart and "next_action_masks"
        following = reading.with_masks(following, read_masks, "next_observations", apart)
    last_observations = (following if recorded else observations)[done]
    del following
    if recorded and len(done) > 100 and np.count_nonzero(done & ~terminated) > len(done) / 2:
        say(
            f"Most rows of {name} do not start where the row before ended; are they shuffled? "
            "Each counts as an episode of its own, so episode returns, n-step returns, frame "
            "stacks and reward.densify mean little."
        )
    actions = columns.action_rows(fields.read("actions"), "actions")
    rewards = columns.one_per_row(columns.finite(fields.read("rewards"), "rewards"), "rewards")
    fields.close()
    known = np.full(len(last_observations), recorded)
    ends = terminated[done], last_observations, known
    return Episodes(observations, actions, rewards, done, *ends, as_flagged=terminals[done])
