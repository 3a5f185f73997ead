"""Decides whether a command continues the run in a folder, and with what config."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError, say
from refrl.base.run_folder import RunFolder, read_config, read_json
from refrl.base.settings import INCIDENTAL, flat, matches, read_yaml

BUDGETS = ("collector.total_frames", "optim.gradient_steps")
FREE = (*INCIDENTAL, "eval")  # no checkpoint contradicts them
UNSET = "(not set)"


def continued(
    cfg: DictConfig, folder: RunFolder, overridden: list[str], choices: dict[str, Any]
) -> DictConfig:
    """`resume=` takes the saved config and the overrides; a plain command must match it whole."""
    saved = read_config(folder.path)
    old, new = flat(saved), flat(cfg)
    _refuse_edits(folder.path, old, overridden)
    description = folder.path / "policy.json"
    if "env.image_max" not in old and description.exists():
        given = read_json(description)["input"]  # format 1 divided by 255, whatever was declared
        if given["dtype"] == "uint8" and not given["space"].startswith("Box(0, 255,"):
            new["env.image_max"] = 255
    asked = cfg.resume is not None
    if asked:
        _refuse_other_choices(folder, {g: c for g, c in choices.items() if g in overridden})
        keys = [key for key in overridden if key not in choices]
        new = new | old | {key: value for key, value in new.items() if matches(key, keys)}
    # A key that the script has gained since takes its default, and contradicts nothing.
    compared = [key for key in old | new if key in old or matches(key, ["env.kwargs", *overridden])]
    changed = [key for key in compared if old.get(key, {}) != new.get(key, {})]
    # A dataset may have moved. The checkpoint notices if its content is another.
    moved = ("dataset",) if old.get("dataset") and new.get("dataset") else ()
    free = FREE + BUDGETS + moved if asked else FREE
    refused = [key for key in changed if not matches(key, free)]
    if refused:
        listed = "; ".join(
            f"{key} was {old.get(key, UNSET)}, now {new.get(key, UNSET)}" for key in refused[:5]
        )
        if asked:
            raise InputError(
                f"That contradicts the checkpoint: {listed}. To start a new run from its weights, "
                f"use init_from={folder.path}"
            )
        raise InputError(
            f"{folder.path} holds a different run: {listed}. Choose another hydra.run.dir, or "
            "continue that run with resume=."
        )
    result = OmegaConf.create()
    for key, value in new.items():
        if not matches(key, ["env.kwargs"]):  # whose keys may be numbers, or hold dots
            OmegaConf.update(result, key, value)
    result.env.kwargs = saved.env.kwargs
    result.resume = None
    _check_budget(saved, result, folder.summary)
    return result


def _refuse_edits(folder: Path, ran: dict[str, Any], overridden: list[str]) -> None:
    for key, value in flat(read_yaml(folder / "config.yaml")).items():
        is_free = matches(key, (*FREE, *BUDGETS, "dataset"))
        if repr(was := ran.get(key, UNSET)) != repr(value) and not (is_free and key in overridden):
            way = (
                f"To change it, pass resume={folder} {key}={value}"
                if is_free
                else f"Change it back. For a new run from these weights, pass init_from={folder} "
                f"{key}={value}"
            )
            raise InputError(f"config.yaml was edited: {key} ran as {was}, not {value}. {way}")


def _refuse_other_choices(folder: RunFolder, choices: dict[str, Any]) -> None:
    for group, choice in choices.items():
        if (was := folder.summary["choices"].get(group)) != choice:
            raise InputError(f"That contradicts the checkpoint: {group} was {was}, now {choice}.")


def _check_budget(saved: DictConfig, cfg: DictConfig, summary: dict[str, Any]) -> None:
    done = {BUDGETS[0]: summary["frames"], BUDGETS[1]: summary["step"] - summary["frames"]}
    for key in BUDGETS:
        was, now = OmegaConf.select(saved, key), OmegaConf.select(cfg, key)
        if was == now:
            continue
        if now < done[key] or (key == BUDGETS[1] and summary["frames"]):
            raise InputError(f"{key}={now} contradicts the checkpoint, which is past that point.")
        say(f"{key} goes from {was:,} to {now:,}. Schedules are recomputed for the new budget.")
