"""Checks every value before a run starts, and makes counts of spellings such as 1e6."""

import re
from difflib import SequenceMatcher
from typing import Any

from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError, nearest, say
from refrl.base.settings import as_whole, budget, flat, matches
from refrl.launch.keys import allows

MOST_LAYERS, WIDEST, MOST_WEIGHTS = 2048, 65_536, 10**9
LIMIT_BY_TYPE = {bool: "true or false", int: "a number", float: "a number"}
LIMIT_BY_TYPE[list] = "a list such as [a,b]"


def check_values(cfg: DictConfig, defaults: dict[str, Any], limits: dict[str, str]) -> None:
    """Each value by itself. `defaults` holds the script's own values, by dotted key."""
    for section in {key.partition(".")[0] for key in defaults if "." in key}:
        if not isinstance(cfg.get(section), DictConfig):
            raise InputError(
                f"{section} is a section: set one of its keys, as {section}.KEY=VALUE."
            )
    if not isinstance(cfg.env.kwargs, DictConfig | None):
        raise InputError("env.kwargs is a mapping: write env.kwargs.KEY=VALUE.")
    for key, value in flat(cfg).items():
        kind = type(defaults.get(key))
        if not (limit := limits.get(key) or LIMIT_BY_TYPE.get(kind)):
            continue
        if re.search("whole|layer sizes", limit) if key in limits else kind is int:
            value = as_whole(value)
            OmegaConf.update(cfg, key, value, merge=False)
        if not allows(limit, value):
            hint = nearest(value, re.split(",? or ", limit)) if type(value) is str else ""
            if type(value) is str and re.fullmatch(r"-?[\d._]+", value):
                hint = " Write it without quotes."
            shown = "null" if value is None else value
            raise InputError(f"{key}={shown} is not valid: it must be {limit}.{hint}")
        if "layer sizes" in limit and type(value) is list:
            weights = sum(a * b for a, b in zip([1, *value], value, strict=False))
            if weights > MOST_WEIGHTS or len(value) > MOST_LAYERS or max(value) > WIDEST:
                raise InputError(
                    f"{key}={value!s:.60} is too large: at most {MOST_LAYERS:,} layers of "
                    f"{WIDEST:,} units, with {MOST_WEIGHTS:,} weights between them."
                )


def mention_slips(cfg: DictConfig, defaults: dict[str, Any]) -> None:
    """An added key may be one that a copied script reads, so it is not refused."""

    def resemble(added: str, real: str) -> bool:
        pairs = zip(added.lower().split(".")[::-1], real.split(".")[::-1], strict=False)
        return all(SequenceMatcher(None, *pair).ratio() >= 0.8 for pair in pairs)

    for key in sorted(flat(cfg).keys() - defaults.keys()):
        alike = [real for real in defaults if resemble(key, real)]
        if alike and not matches(key, list(defaults)):
            hint = nearest(key, alike) or f" Did you mean {alike[0]}?"
            say(f"Warning: {key} is not a key of the script's config.{hint}")


def check_together(cfg: DictConfig) -> None:
    frames = cfg.collector.total_frames
    if cfg.env.name is None and (frames or not cfg.get("dataset")):
        raise InputError("env.name=null means no simulator, which suits only offline training.")
    if cfg.env.name == "auto" and not cfg.get("dataset"):
        raise InputError("dataset=null leaves no task. Name one with env=NAME or env.name=ID.")
    if not budget(cfg):
        key = "optim.gradient_steps" if cfg.get("dataset") else "collector.total_frames"
        raise InputError(f"{key}=0 leaves nothing to do. Set it to the budget.")
    normalizes = OmegaConf.select(cfg, "network.normalize_observations")
    if normalizes and "dataset" in cfg and not (cfg.dataset or cfg.init_from):
        say("Warning: with dataset=null, network.normalize_observations has no statistics to use.")
    if "replay_buffer" in cfg and frames:
        for key in ("optim.batch_size", "env.num_envs"):
            if (value := OmegaConf.select(cfg, key)) > cfg.replay_buffer.size:
                raise InputError(
                    f"{key}={value} is larger than replay_buffer.size={cfg.replay_buffer.size}. "
                    "Lower the one or raise the other."
                )
        if cfg.collector.init_random_frames >= frames:
            say(
                f"Warning: all {frames:,} frames fall within collector.init_random_frames, so "
                "nothing will be learned from them."
            )
