"""Configs as flat mappings from dotted keys to values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from refrl.base.catalog import CONFIGS
from refrl.base.errors import InputError

# These say how a run is carried out and watched, not what it learns.
INCIDENTAL = (
    "device", "act_on_cpu", "threads", "compile", "resume", "logger", "checkpoint", "eval.video",
    "env.workers", "env.restore", "replay_buffer.device", "replay_buffer.scratch_dir",
)  # fmt: skip


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        # libyaml reads ten times faster, but not every PyYAML is built with it.
        content = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return dict(content or {})
    except (OSError, TypeError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


def flat(config: Mapping[Any, Any] | DictConfig, prefix: str = "") -> dict[str, Any]:
    content: Any = OmegaConf.to_container(config) if isinstance(config, DictConfig) else config
    values = {}
    for name, value in content.items():
        if isinstance(value, Mapping) and value:
            values.update(flat(value, f"{prefix}{name}."))
        else:
            values[f"{prefix}{name}"] = value
    return values


def values_in(path: Path) -> dict[str, Any]:
    """What a YAML file sets, with the plain files that its `defaults` list names."""
    values = flat(DictConfig(OmegaConf.load(path)))
    included: dict[str, Any] = {}
    for entry in values.pop("defaults", []):
        for folder in (path.parent, CONFIGS) if isinstance(entry, str) else ():
            if (file := folder / f"{entry.lstrip('/')}.yaml").is_file():
                included.update(values_in(file))
                break
    return {
        key: value for key, value in (included | values).items() if not key.startswith("hydra.")
    }


def as_whole(value: Any) -> Any:
    if type(value) is list:
        return [as_whole(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


def offline_steps(cfg: DictConfig) -> int:
    return cfg.optim.get("gradient_steps", 0) if cfg.get("dataset") else 0


def budget(cfg: DictConfig) -> int:
    """The run's length in steps: offline updates, then frames."""
    return offline_steps(cfg) + cfg.get("collector", {}).get("total_frames", 0)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def matches(key: str, names: tuple[str, ...] | list[str]) -> bool:
    """Whether `key` is one of `names`, or inside one."""
    return any(key == name or key.startswith(f"{name}.") for name in names)
