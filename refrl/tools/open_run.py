"""Opens a run's policy and its task, for `refrl eval` and `refrl collect`."""

import re
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refrl.base.errors import InputError, nearest, say
from refrl.base.run_folder import code_versions, read_config, read_summary
from refrl.base.settings import key_of, matches
from refrl.base.sources import digest, with_modules
from refrl.envs.build import plain
from refrl.envs.wrappers import named_modules
from refrl.launch.checks import check_values
from refrl.launch.keys import read_keys
from refrl.policy.batched_player import BatchedPlayer
from refrl.policy.export import parts_of, saved_inputs, shapes_of
from refrl.policy.player import Player
from refrl.tools.stored import open_stored, run_folder_of

CHANGEABLE = (
    "env.name", "env.kwargs", "env.library", "env.wrappers", "env.max_episode_steps",
    "env.info_keys", "env.action_mask", "env.batched", "eval.max_episode_steps", "eval.epsilon",
)  # fmt: skip


def open_player(
    path: Path, best: bool, overrides: list[str], render: bool, episodes: int | None = None
) -> tuple[Any, Any, DictConfig]:
    """With `episodes`, which is 0 for the run's own number, the player may be a batched one."""
    folder = run_folder_of(path)
    seed = read_summary(folder)["seed"]
    for override in overrides:
        if "=" not in override or not matches(key_of(override), CHANGEABLE):
            hint = nearest(key_of(override), CHANGEABLE)
            raise InputError(f"{override}: only {', '.join(CHANGEABLE)} can be set here.{hint}")
    torch.set_num_threads(1)
    program, description = open_stored(path, best)
    policy = program.module()
    cfg = DictConfig({"env": description["env"], "eval": read_config(folder).eval, "seed": seed})
    try:
        cfg.merge_with(OmegaConf.from_dotlist([override.lstrip("+") for override in overrides]))
    except (OmegaConfBaseException, YAMLError) as error:
        raise InputError(f"Cannot read {' '.join(overrides)}: {error}") from error
    check_values(cfg, {}, read_keys().limits)
    if cfg.env.name is None:
        raise InputError(f"{folder} was trained without a simulator. Name one with env.name=ID.")
    _mention_changes(folder, cfg.env)
    options = plain(cfg.env), cfg.eval.max_episode_steps, render
    player: Player | BatchedPlayer
    if episodes is not None:
        cfg.eval.episodes = episodes or cfg.eval.episodes or 10
    if cfg.env.get("batched") and episodes is not None:
        player = BatchedPlayer.of_its_own(*options, cfg.eval.episodes, seed)
    else:
        player = Player(*options)
    saved = saved_inputs(description) | {"output": description["output"]}
    theirs = {k: v["shape"][1:] for k, v in saved.items() if k not in ("is_init", "memory")}
    ours = shapes_of(player.spaces)
    for name in theirs | ours:
        if theirs.get(name) != ours.get(name):
            side = name.replace("observation", "input", 1)
            raise InputError(
                f"{cfg.env.name} does not fit the policy, whose {side} has shape "
                f"{theirs.get(name)}, not {ours.get(name)}."
            )
    observations = player.spaces.observations
    if order := _order(description["input"], parts_of(observations)):
        if len(order) != observations.arrays["observation"].frame_shape[0]:
            raise InputError(
                f"The task has its parts in another order, {list(parts_of(observations))}, and a "
                "wrapper after FlattenObservation hides them. Declare them in the trained order."
            )
        frames = observations.stack
        index = [frame * len(order) + place for frame in range(frames) for place in order]
        policy.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, index],), prepend=True)
    return policy, player, cfg


def _mention_changes(folder: Path, env: DictConfig) -> None:
    for ran in code_versions(read_summary(folder))[-1:]:
        for name, source in with_modules({}, named_modules(env), Path.cwd()).items():
            if name in ran and ran[name] != digest(source):
                say(f"Warning: {name} has been edited since the run, so this may be another task.")


def _order(saved: dict[str, Any], ours: dict[str, int]) -> list[int] | None:
    """Where the task has each of the policy's inputs, if their named parts differ in order."""
    theirs = saved.get("parts")
    if theirs is None:  # format 1 has only the space, as text
        names = re.findall(r"'([^']+)': ", saved["space"])
        theirs = {name: ours[name] for name in names} if sorted(names) == sorted(ours) else {}
    if not theirs or list(theirs.items()) == list(ours.items()):
        return None
    if not theirs.keys() & ours.keys():
        say(f"The policy takes {', '.join(theirs)}. The task must give them in that order.")
        return None
    if theirs != ours:
        raise InputError(f"The policy's input has the parts {theirs}, but the task's has {ours}.")
    starts = dict(zip(ours, accumulate(ours.values(), initial=0), strict=False))
    return [starts[name] + offset for name, size in theirs.items() for offset in range(size)]
