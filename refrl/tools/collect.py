"""`refrl collect`: a Minari dataset from a trained policy."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from refrl.base.errors import InputError, import_extra
from refrl.base.global_rng import seed_globals
from refrl.base.run_folder import read_summary
from refrl.base.seeds import derive_seed, make_generator
from refrl.envs.build import plain
from refrl.policy.player import Player
from refrl.run.checkpoint import Checkpoints
from refrl.tools.open_run import open_player
from refrl.tools.stored import open_stored, run_folder_of


def collect(
    run: Path,
    best: bool,
    overrides: list[str],
    frames: int,
    dataset_id: str,
    noise: float,
    seed: int,
    checkpoints: int | None = None,
) -> None:
    import_extra("minari", "datasets", "refrl collect")
    from refrl.datasets.minari_writer import Episode, check_new_id, write_dataset

    check_new_id(dataset_id)
    files = _last_checkpoints(run, best, checkpoints, frames) if checkpoints else []
    policy, player, cfg = open_player(run, best, overrides, render=False)
    disturb = _noise(player, noise, seed)
    scores: list[float] = []
    seed_globals(seed, "collect")

    def episodes(bar: tqdm, left: int) -> Iterator[Episode]:
        while left:
            start = derive_seed(seed, "collect", len(scores))
            # Copies, because an environment may reuse its arrays.
            played = islice(player.steps(policy, start, disturb), left + 1)
            (first, *steps), masks = zip(
                *((copy.deepcopy(s), player.legal) for s in played), strict=True
            )
            infos = {mask.name: np.stack(masks)} if (mask := player.spaces.mask) else None
            observations, actions, rewards, ends, _ = zip(*steps, strict=True)
            terminations, truncations = map(list, zip(*ends, strict=True))
            truncations[-1] = truncations[-1] or not terminations[-1]  # the budget may cut it
            left -= len(steps)
            bar.update(len(steps))
            scores.append(sum(rewards))
            yield Episode(
                start, first + observations, actions, rewards, terminations, truncations, infos
            )

    def mixed(bar: tqdm) -> Iterator[Episode]:
        for number, file in enumerate(files):
            policy.load_state_dict(open_stored(file, False)[0].module().state_dict())
            yield from episodes(bar, len(range(number, frames, len(files))))

    recorded = ("name", "library", "kwargs", "wrappers", "max_episode_steps", "action_mask")
    settings = {key: plain(cfg.env).get(key) for key in recorded}
    with closing(player), tqdm(total=frames, unit=" frames", disable=None) as bar:
        played = mixed(bar) if files else episodes(bar, frames)
        path = write_dataset(dataset_id, player.env, settings, played)
    if files:
        print(f"Played by {', '.join(file.stem for file in files)}")
    print(f"{frames:,} frames in {len(scores):,} episodes, mean return {fmean(scores):.1f}")
    print(f"Saved in {path}. Train on it with dataset={dataset_id}")


def _last_checkpoints(run: Path, best: bool, count: int, frames: int) -> list[Path]:
    """The oldest first."""
    if best or run_folder_of(run) != run:
        raise InputError("--checkpoints takes a run folder, and no --best or single checkpoint.")
    if count > frames:
        raise InputError(f"--frames {frames} is too few for {count} checkpoints.")
    read_summary(run)
    files = Checkpoints(run).files()
    if len(files) < count:
        raise InputError(
            f"{run} has {len(files)} checkpoints, not {count}. "
            "Train with a larger checkpoint.keep, or a smaller checkpoint.interval."
        )
    return files[-count:]


def _noise(player: Player, noise: float, seed: int) -> Callable[[Any], Any] | None:
    actions, generator = player.spaces.actions, make_generator(seed, "noise")
    if not actions.is_continuous:
        if noise > 1:
            raise InputError("--noise is the share of random actions on this task: from 0 to 1.")
        return player.with_random_actions(noise, seed)

    def disturb(action: Any) -> Any:
        noisy = actions.encode(action[None]) + generator.normal(0, noise, actions.shape)
        return actions.decode(noisy)[0]

    return disturb if noise else None
