"""Reads `keys.yaml`: what a folder's keys may be, and how many updates they make for a frame."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from refrl.base.catalog import CONFIGS
from refrl.base.errors import InputError
from refrl.base.settings import flat, read_yaml

NUMBER = re.compile(r"a (whole )?number(?: (from|above) (-?[\d.]+))?(?: to (-?[\d.]+))?")
DEVICE = r"auto|cpu|mps|cuda(:\d+)?"
KINDS = {
    "null": lambda value: value is None,
    "true or false": lambda value: type(value) is bool,
    "text": lambda value: type(value) is str and value != "",
    "a list such as [a,b]": lambda value: type(value) is list,
    "a list of layer sizes such as [256,256]": lambda value: (
        type(value) is list and min([size if type(size) is int else 0 for size in value] or [0]) > 0
    ),
    "a name without / \\ # ? % :": lambda value: re.fullmatch(r"[^/\\#?%:]+", str(value)),
    "auto, cpu, cuda, cuda:N or mps": lambda value: re.fullmatch(DEVICE, str(value)),
}


def allows(limit: str, value: Any) -> bool:
    """A limit is its own description, such as "a whole number from 1, or null"."""
    return True in [_allows(kind, value) for kind in limit.split(", or ")]


def _allows(kind: str, value: Any) -> bool:
    if kind in KINDS:
        return bool(KINDS[kind](value))
    if number := NUMBER.fullmatch(kind):
        whole, side, low, high = number.groups()
        if type(value) not in ((int,) if whole else (int, float)) or not abs(value) < 1e300:
            return False
        least, most = float(low or "-inf"), float(high or "inf")
        return least <= value <= most and not (side == "above" and value == least)
    if not re.fullmatch(r"[\w.-]+( or [\w.-]+)*", kind):
        raise InputError(f'keys.yaml: "{kind}" is not a limit. {CONFIGS / "keys.yaml"} lists them.')
    return value in kind.split(" or ")


class Keys(NamedTuple):
    limits: dict[str, str]
    ratios: list[str]

    def updates_per_frame(self, cfg: DictConfig) -> float:
        """From the first ratio whose keys the config has."""
        for ratio in self.ratios:
            names = [name.strip() for name in f"{ratio}/1".split("/")[:2]]
            terms = [int(n) if n.isdigit() else OmegaConf.select(cfg, n) for n in names]
            if None not in terms:
                return terms[0] / terms[1]
        return 0.0


def read_keys(folder: Path = CONFIGS) -> Keys:
    """The folder's own file over the shared one. A copy made before there were any has none."""
    own = folder / "keys.yaml" if (folder / "keys.yaml").exists() else CONFIGS / "legacy_keys.yaml"
    shared, theirs = flat(read_yaml(CONFIGS / "keys.yaml")), flat(read_yaml(own))
    ratios = [*theirs.pop("updates_per_frame", []), *shared.pop("updates_per_frame")]
    limits = {key.removeprefix("limits."): str(text) for key, text in (shared | theirs).items()}
    return Keys({key: " ".join(text.split()) for key, text in limits.items()}, ratios)
