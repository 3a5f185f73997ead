"""`load_dataset`: from the value of `dataset=` to transitions that fit the task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from tensordict import TensorDict

from refrl.base.errors import InputError, nearest, say
from refrl.base.seeds import make_generator
from refrl.datasets import actions, columns, d4rl, demo, minari_reader, minari_store
from refrl.datasets.densify import densify_in_place
from refrl.datasets.episodes import Episodes
from refrl.datasets.frames import Reading, settle_masks
from refrl.datasets.source import ReferenceScores, Source
from refrl.datasets.task import settle_task, step_limit
from refrl.datasets.transitions import Film, take_films, to_transitions
from refrl.envs.build import plain
from refrl.envs.env import probe_spaces
from refrl.envs.observations import is_image, layout_of_space
from refrl.envs.spaces import Spaces, make_spaces


@dataclass
class Dataset:
    """Transitions in time order and in the agent's terms, with what is known about them."""

    name: str
    spaces: Spaces
    transitions: TensorDict
    held_out: TensorDict | None
    episode_returns: np.ndarray  # raw and undiscounted, held-out episodes included
    fingerprints: tuple[str, ...]
    reference_scores: ReferenceScores | None = None
    films: dict[Any, Film] = field(default_factory=dict)  # the images, which `transitions` lacks

    def normalized_score(self, score: float) -> tuple[str, float] | None:
        """Whose scale it is, and the score on it: 0 for a random policy, 100 for an expert."""
        scores = self.reference_scores
        if scores is None:
            return None
        return scores.label, 100 * (score - scores.low) / (scores.high - scores.low)

    def describe(self) -> str:
        held_out = "" if self.held_out is None else f" and {len(self.held_out):,} held out"
        returns = self.episode_returns
        return (
            f"{self.name}: {len(self.transitions):,} transitions{held_out}, "
            f"{len(returns):,} episode{'s' * (len(returns) != 1)}, "
            f"return {returns.mean():.1f} +- {returns.std():.1f}"
        )


def load_dataset(cfg: DictConfig, discrete: bool = False) -> Dataset | None:
    """Load `cfg.dataset`, and fill in `cfg.env` from its metadata.

    With `discrete`, and no simulator to ask, floats that are all whole count as discrete actions.
    """
    if cfg.dataset is None:
        return None
    _check_settings(cfg)
    name = str(cfg.dataset)
    try:
        dataset = _load(name, cfg, discrete)
    except InputError as error:
        raise InputError(f"Dataset {name}: {error}") from error
    say(dataset.describe())
    return dataset


def _check_settings(cfg: DictConfig) -> None:
    share = cfg.data.held_out
    if not isinstance(share, int | float) or not 0 <= share < 1:
        raise InputError(f"data.held_out must be at least 0 and below 1, not {share}.")
    for key in ("action_low", "action_high"):
        if cfg.env.name is not None and cfg.data[key] is not None:
            raise InputError(f"data.{key} applies only with env.name=null: a task has its bounds.")


def _load(name: str, cfg: DictConfig, discrete: bool) -> Dataset:
    source = _open(name, cfg.data.get("columns") or {})
    if cfg.env.name is None:
        episodes, spaces = _read_without_task(source, cfg, discrete)
    else:
        episodes, spaces = _read_for_task(source, cfg.env)
    fingerprints, returns = episodes.digests(), episodes.returns()
    episodes.actions = actions.encode_actions(episodes.actions, spaces.actions)
    if spaces.mask:
        settle_masks(episodes, spaces.mask)
    if cfg.reward.densify:  # first, because a row that is dropped may hold the only reward
        rewards, done = (torch.from_numpy(x)[:, None] for x in (episodes.rewards, episodes.done))
        densify_in_place(rewards, done, cfg.reward.densify_discount)
    episodes.drop_rows_without_outcome()
    if not len(episodes):
        raise InputError("It has no transitions: no row is followed by a next observation.")
    share = cfg.data.held_out if cfg.env.name is None else 0
    held_out = episodes.hold_out(share, make_generator(cfg.seed, "held_out"))
    return Dataset(
        name=name,
        spaces=spaces,
        transitions=to_transitions(episodes, cfg.env.frame_stack, spaces.observations.images),
        films=take_films(episodes, spaces.observations.images),
        held_out=None if held_out is None else to_transitions(held_out, cfg.env.frame_stack),
        episode_returns=returns,
        fingerprints=fingerprints,
        reference_scores=source.reference_scores,
    )


def _open(name: str, names: Mapping[str, Any]) -> Source:
    is_file = Path(name).suffix.lower() in d4rl.SUFFIXES and not name.endswith(minari_reader.FILES)
    if not is_file and any(value is not None for value in names.values()):
        raise InputError(f"data.columns applies only to files: {', '.join(d4rl.SUFFIXES)}.")
    if name in demo.DEMOS:
        return demo.open_demo(name)
    try:
        path = Path(name).expanduser()
        beside = path.parent if path.name in minari_reader.FILES else path
        found = [at for at in (path / "data", beside) if (at / minari_reader.METADATA).is_file()]
    except (OSError, RuntimeError) as error:
        raise InputError(f"It cannot be opened ({error}).") from error
    if found:
        return minari_reader.open_minari(found[0])
    if path.is_file() and path.suffix.lower() in d4rl.SUFFIXES:
        return d4rl.open_file(path, names)
    if not path.exists() and minari_store.MINARI_ID.fullmatch(name):
        return minari_reader.open_minari(minari_store.fetch(name))
    if path.exists():
        cause = "It is not a dataset of a known kind."
    else:
        cause = f"There is no such file or folder as {path.absolute()}.{nearest(name, demo.DEMOS)}"
    raise InputError(
        f"{cause} dataset= takes an .hdf5, .npz, .csv or .parquet file, a Minari dataset's "
        f"folder, a Minari id such as mujoco/hopper/medium-v0, or {' or '.join(demo.DEMOS)}."
    )


def _read_for_task(source: Source, env: DictConfig) -> tuple[Episodes, Spaces]:
    settle_task(env, source.task)
    spaces = probe_spaces(env)
    layout = columns.fit_layout(source.observation_space, spaces.observations, source.is_ordered)
    actions.check_stored_space(source.action_space, spaces.actions)
    reading = Reading(layout, bool(spaces.observations.images), env.get("action_mask"))
    return source.read(reading, step_limit(env)), spaces


def _read_without_task(source: Source, cfg: DictConfig, discrete: bool) -> tuple[Episodes, Spaces]:
    layout = layout_of_space(source.observation_space)
    reading = Reading(layout, any(map(is_image, layout.values())), cfg.env.get("action_mask"))
    episodes = source.read(reading, step_limit(cfg.env))
    space = actions.infer_action_space(episodes.actions, source.action_space, cfg.data, discrete)
    say(
        f"No simulator. Observations: {columns.describe_layout(layout)}. Actions: {space}; "
        "data.action_low and data.action_high set other bounds."
    )
    return episodes, make_spaces(source.observation_space, space, plain(cfg.env))
