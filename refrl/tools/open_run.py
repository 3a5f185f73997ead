"""Opens a run's policy and its task, for `refrl eval` and `refrl collect`."""

from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refrl.base.errors import InputError, nearest
from refrl.base.run_folder import read_config, read_summary
from refrl.base.settings import key_of, matches
from refrl.envs.build import plain
from refrl.launch.checks import check_values
from refrl.launch.keys import read_keys
from refrl.policy.export import load_policy, shapes_of
from refrl.policy.player import Player

CHANGEABLE = (
    "env.name", "env.kwargs", "env.library", "env.wrappers", "env.max_episode_steps",
    "eval.max_episode_steps", "eval.epsilon",
)  # fmt: skip


def open_player(folder: Path, overrides: list[str], render: bool) -> tuple[Any, Player, DictConfig]:
    seed = read_summary(folder)["seed"]
    for override in overrides:
        if "=" not in override or not matches(key_of(override), CHANGEABLE):
            hint = nearest(key_of(override), CHANGEABLE)
            raise InputError(f"{override}: only {', '.join(CHANGEABLE)} can be set here.{hint}")
    torch.set_num_threads(1)
    policy, description = load_policy(folder)
    cfg = DictConfig({"env": description["env"], "eval": read_config(folder).eval, "seed": seed})
    try:
        cfg.merge_with(OmegaConf.from_dotlist([override.lstrip("+") for override in overrides]))
    except (OmegaConfBaseException, YAMLError) as error:
        raise InputError(f"Cannot read {' '.join(overrides)}: {error}") from error
    check_values(cfg, {}, read_keys().limits)
    if cfg.env.name is None:
        raise InputError(f"{folder} was trained without a simulator. Name one with env.name=ID.")
    player = Player(plain(cfg.env), cfg.eval.max_episode_steps, render)
    for side, shape in shapes_of(player.spaces).items():
        if description[side]["shape"][1:] != shape:
            raise InputError(
                f"{cfg.env.name} does not fit the policy, whose {side} has shape "
                f"{description[side]['shape'][1:]}, not {shape}."
            )
    return policy, player, cfg
