"""From episodes to TorchRL's layout. The work is done in blocks, so that it needs little memory."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.envs.transforms import CatFrames

from refrl.base.errors import InputError
from refrl.base.world import world
from refrl.datasets.episodes import Episodes
from refrl.envs.records import MASK, next_of, split

STACK_BLOCK = 8192

LEAST_PIECES = 32  # of a dataset, for each process


class Film(NamedTuple):
    """A dataset's images, each held once."""

    successors: torch.Tensor  # the frame that each row leads to
    firsts: torch.Tensor  # the frame that each episode starts with


def take_films(episodes: Episodes, keys: Iterable[Any]) -> dict[Any, Film]:
    films, done = {}, episodes.done
    for key in keys:
        frames = split(episodes.observations)[key]
        successors = np.roll(frames, -1, 0)
        successors[done] = split(episodes.last_observations)[key]
        films[key] = Film(torch.from_numpy(successors), torch.from_numpy(frames[np.roll(done, 1)]))
    return films


def share_of(rows: TensorDict, films: dict[Any, Film]) -> tuple[TensorDict, dict[Any, Film]]:
    """This process's part of a dataset, so that its part of the new frames is not outweighed.

    Pieces are dealt out from all over it: a file often holds one source after another.
    """
    starts = rows["is_init"].numpy().ravel()
    cuts = starts.copy()
    if not films:  # an image's stack reaches back to its episode's start
        cuts[:: -(-len(rows) // (LEAST_PIECES * world.size))] = True
    pieces = cuts.cumsum() - 1
    if pieces[-1] < world.size - 1:
        raise InputError(f"The dataset has too few episodes for {world.size} processes to share.")
    rounds = np.random.default_rng(0).random((pieces[-1] // world.size + 1, world.size))
    is_ours = rounds.argsort(1).ravel()[pieces] == world.rank
    ours, episodes = torch.from_numpy(is_ours), torch.from_numpy(is_ours[starts])
    share = rows[ours]
    is_cut_short = torch.from_numpy(~np.roll(is_ours, -1)[is_ours, None]) & ~share["next", "done"]
    share["next", "done"] |= is_cut_short  # so that no n-step return reads on into another piece
    share["next", "truncated"] |= is_cut_short
    return share, {k: Film(f.successors[ours], f.firsts[episodes]) for k, f in films.items()}


def to_transitions(episodes: Episodes, frame_stack: int, omit: Container[Any] = ()) -> TensorDict:
    """The result shares its memory with `episodes` where it can."""
    done, lasts = episodes.done, split(episodes.last_observations)
    terminated = np.zeros_like(done)
    terminated[done] = episodes.terminated
    fields: dict[Any, Any] = {"observation": {}, ("next", "observation"): {}}
    for key, frames in split(episodes.observations).items():
        if key not in omit:
            stacks = _stacks(
                frames if frames is episodes.observations else frames.copy(),
                lasts[key],
                done,
                1 if key == MASK else frame_stack,
            )
            fields[key], fields[next_of(key)] = map(torch.from_numpy, stacks)
    fields |= {
        "action": torch.from_numpy(episodes.actions),
        "is_init": _column(np.roll(done, 1)),
        ("next", "reward"): _column(episodes.rewards),
        ("next", "terminated"): _column(terminated),
        ("next", "truncated"): _column(done & ~terminated),
        ("next", "done"): _column(done),
    }
    return TensorDict(fields, [len(done)])


def _stacks(
    frames: np.ndarray, lasts: np.ndarray, done: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """What the agent sees before and after each step."""
    features, observations = frames.shape[1], frames
    if count > 1:
        flat = _stack_frames(frames.reshape(len(frames), -1), done, count)
        observations = flat.reshape(len(frames), -1, *frames.shape[2:])
    following = np.empty_like(observations)
    following[:, :-features] = observations[:, features:]
    following[:-1, -features:] = frames[1:]
    following[done, -features:] = lasts
    return observations, following


def _column(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values)[:, None]


def _stack_frames(frames: np.ndarray, done: np.ndarray, count: int) -> np.ndarray:
    transform = CatFrames(count, dim=-1, in_keys=["observation"], done_key="done")
    stacks = np.empty((len(frames), count * frames.shape[1]), frames.dtype)
    for start in range(0, len(frames), STACK_BLOCK):
        # CatFrames takes the first row for an episode's first, so each block begins early.
        first = max(start - count + 1, 0)
        rows = slice(first, start + STACK_BLOCK)
        block = {
            "observation": torch.from_numpy(frames[rows]),
            "next": {"done": _column(done[rows])},
        }
        steps = transform(TensorDict(block, [len(done[rows])], names=["time"]))
        stacks[start : rows.stop] = steps["observation"][start - first :].numpy()
    return stacks
