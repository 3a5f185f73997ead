"""The numbers that `env.info_keys` takes from each step's `info`."""

import math
from collections.abc import Iterable
from typing import Any

from refrl.base.errors import Diverged, InputError, nearest
from refrl.envs.interface import Settings, as_number

STEPS_TO_APPEAR = 1000


def info_keys(settings: Settings) -> list[str]:
    return list(dict.fromkeys(map(str, settings.get("info_keys") or ())))


class InfoReader:
    """A key that a step lacks counts as 0. With `checks`, the first episode must show each."""

    def __init__(self, settings: Settings, checks: bool) -> None:
        self.keys, self.checks = info_keys(settings), checks
        self._seen: set[str] = set()
        self._steps = 0

    def read(self, info: dict[str, Any], ended: bool) -> list[float]:
        if self.checks:
            self.check(info, ended)
        values = [as_number(info.get(key, 0), f"info[{key!r}]") for key in self.keys]
        for key, value in zip(self.keys, values, strict=True):
            if not math.isfinite(value):
                raise Diverged(f"info[{key!r}] is not finite")
        return values

    def check(self, info: Iterable[Any], ended: bool) -> None:
        self._seen.update(map(str, info))
        self._steps += 1
        if not (missing := [key for key in self.keys if key not in self._seen]):
            self.checks = False
        elif ended or self._steps == STEPS_TO_APPEAR:
            raise InputError(
                f"env.info_keys: {missing[0]} was in no info of the first {self._steps:,} steps, "
                f"which had: {', '.join(sorted(self._seen)) or 'nothing'}."
                f"{nearest(missing[0], self._seen)} If it is rare, let the other steps give 0."
            )
