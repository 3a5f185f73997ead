"""Configs as flat mappings from dotted keys to values."""

import contextlib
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
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times faster, where PyYAML has it
MOST_YAML_VALUES = 100_000


def refuse_huge_yaml(path: Path) -> None:
    """A few lines of aliases can stand for billions of values."""
    pending = []
    with contextlib.suppress(OSError, yaml.YAMLError):  # for the reader to report
        pending.append(yaml.compose(path.read_bytes(), LOADER))
    for _ in range(MOST_YAML_VALUES):
        if not pending:
            return
        node = pending.pop()
        inside = getattr(node, "value", node)
        pending += inside if isinstance(inside, list | tuple) else ()
        if len(pending) > MOST_YAML_VALUES:
            break
    raise InputError(f"{path} holds more than {MOST_YAML_VALUES:,} entries, with aliases expanded.")


def load_yaml(path: Path) -> Any:
    try:
        refuse_huge_yaml(path)
        return yaml.load(path.read_bytes(), LOADER)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        return dict(load_yaml(path) or {})
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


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
    refuse_huge_yaml(path)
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
