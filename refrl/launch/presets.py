"""Says what the chosen presets changed, and refuses those that would fail silently."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from refrl.base.errors import InputError
from refrl.base.settings import flat, values_in
from refrl.launch.explain import unknown_choice
from refrl.launch.overrides import NO_CHOICE, tuned_group


def describe_presets(
    cfg: DictConfig, defaults: dict[str, Any], config_file: Path, choices: dict[str, Any]
) -> list[str]:
    lines, now = [], flat(cfg)
    for group in (tuned_group(config_file.stem), "preset", "preset/tuned"):
        name = "preset" if group.startswith("preset") else "tuned"
        choice, folder = choices.get(group) or NO_CHOICE, config_file.parent / group
        file = folder / f"{choice}.yaml"
        if not file.is_file():
            follows_task = group != "preset" and choice.endswith(str(choices.get("env")))
            if choice != NO_CHOICE and not follows_task:
                raise unknown_choice(name, choice, [path.stem for path in folder.glob("*.yaml")])
            continue
        if group in cfg:
            raise InputError(f"{file} must begin with the line `# @package _global_`.")
        changes = [
            f"{key}={value}".replace(", ", ",")
            for key, value in values_in(file).items()
            if now.get(key) == value != defaults.get(key)
        ]
        if changes:
            lines.append(
                f"{group}/{file.name} sets {' '.join(changes)} ({name}=null turns that off)"
            )
    return lines
