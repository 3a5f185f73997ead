"""Files in D4RL's layout: one long array a field, with flags where the episodes end."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from refrl.base.errors import InputError, nearest, say
from refrl.datasets import columns
from refrl.datasets.archives import Archive
from refrl.datasets.d4rl_scale import REFERENCE_SCORES
from refrl.datasets.episodes import Episodes
from refrl.datasets.source import ReferenceScores, Source

SUFFIXES = (".hdf5", ".h5", ".npz")
REQUIRED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("next_observations", "timeouts")

LOCOMOTION_NAME = re.compile(
    f"({'|'.join(REFERENCE_SCORES)})-"
    "(random|medium|expert|mixed|medium-expert|medium-replay|full-replay|random-expert)(-v[012])?"
)


def open_file(path: Path) -> Source:
    archive = Archive(path, REQUIRED + OPTIONAL)
    _check_headers(archive)
    known = LOCOMOTION_NAME.fullmatch(path.stem.lower().replace("_", "-"))
    return Source(
        observation_space=columns.space_of_arrays(archive.headers, "observations"),
        read=partial(_read, archive),
        reference_scores=ReferenceScores("d4rl", *REFERENCE_SCORES[known[1]]) if known else None,
    )


def _check_headers(archive: Archive) -> None:
    headers = archive.headers
    for key in REQUIRED:
        if key not in (archive if key == "observations" else headers):
            others = [name for name in archive.names if name not in REQUIRED + OPTIONAL]
            raise InputError(
                f"It has no array named {key}.{nearest(key, others)} It needs "
                f"{', '.join(REQUIRED)}, and may have {' and '.join(OPTIONAL)}."
            )
    for key, (shape, dtype) in headers.items():
        if dtype.kind not in "biuf":
            raise InputError(f"{key} holds {dtype}, not numbers. Nothing is ever unpickled.")
        if not shape or 0 in shape:
            raise InputError(f"{key} has no rows to read: its shape is {shape}.")
    lengths = {key: shape[0] for key, (shape, _) in headers.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} {length}" for key, length in lengths.items())
        raise InputError(f"Its arrays differ in length: {listed}.")
    if "next_observations" in archive:
        shapes = {key: shape for key, (shape, _) in headers.items()}
        for key in shapes:
            if key.startswith("observations") and shapes.get(f"next_{key}") != shapes[key]:
                raise InputError(f"next_{key} must have the shape of {key}, {shapes[key]}.")


def _read(archive: Archive, layout: columns.Layout, step_limit: int | None) -> Episodes:
    terminated, done = _flagged_ends(archive, step_limit)
    observations = columns.flat_observations(archive.read, "observations", layout)
    recorded = "next_observations" in archive
    if recorded:
        following = columns.flat_observations(archive.read, "next_observations", layout)
        done[:-1] |= (following[:-1] != observations[1:]).any(axis=1)
        last_observations = following[done]
        del following
        if len(done) > 100 and np.count_nonzero(done & ~terminated) > len(done) / 2:
            say(
                f"Most rows of {archive.path.name} do not start where the row before ended; are "
                "they shuffled? Each counts as an episode of its own, so episode returns, n-step "
                "returns, frame stacks and reward.densify mean little."
            )
    else:
        last_observations = observations[done]
    return Episodes(
        observations=observations,
        actions=columns.action_rows(archive.read("actions"), "actions"),
        rewards=columns.one_per_row(columns.finite(archive.read("rewards"), "rewards"), "rewards"),
        done=done,
        terminated=terminated[done],
        last_observations=last_observations,
        last_recorded=np.full(len(last_observations), recorded),
    )


def _flagged_ends(archive: Archive, step_limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows that terminate, and all those that end an episode."""
    name = archive.path.name
    terminated = columns.flags(archive.read("terminals"), "terminals")
    timeouts = np.zeros_like(terminated)
    if "timeouts" in archive.headers:
        timeouts = columns.flags(archive.read("timeouts"), "timeouts")
        # A task can terminate on its last allowed step, but not every time.
        if timeouts.sum() > 1 and terminated[timeouts].all():
            say(f"Every time-out in {name} is also marked terminal; they count as time-outs.")
            terminated = terminated & ~timeouts
    elif "next_observations" not in archive:
        lack = (
            f"{name} has neither timeouts nor next_observations, so its episodes end at terminals"
        )
        if step_limit:
            say(f"{lack} and at the task's limit of {step_limit} steps, as in D4RL.")
            timeouts = _at_step_limit(terminated, step_limit)
            terminated = terminated & ~timeouts
        else:
            say(f"{lack} only. If they had a step limit, give it as env.max_episode_steps.")
    done = terminated | timeouts
    done[-1] = True
    return terminated, done


def _at_step_limit(terminated: np.ndarray, step_limit: int) -> np.ndarray:
    edges = np.concatenate([[0], np.flatnonzero(terminated) + 1, [len(terminated)]])
    timeouts = np.zeros_like(terminated)
    for index in np.flatnonzero(np.diff(edges) >= step_limit):
        timeouts[edges[index] + step_limit - 1 : edges[index + 1] : step_limit] = True
    return timeouts
