"""A run's settings in a peer's process, which tell afterwards which of them it read."""

import json
import sys
from collections.abc import Callable
from typing import Any


class Settings:
    """Gives `cfg.loss.gamma` from the key `loss.gamma`, and adds that key to `read`."""

    def __init__(self, values: dict[str, Any], read: set[str], prefix: str = "") -> None:
        self._values, self._read, self._prefix = values, read, prefix

    def __getattr__(self, name: str) -> Any:
        key = self._prefix + name
        if key in self._values:
            self._read.add(key)
            return self._values[key]
        if not any(other.startswith(f"{key}.") for other in self._values):
            raise AttributeError(key)
        return Settings(self._values, self._read, f"{key}.")


def print_score(train_and_score: Callable[[str, Any], float]) -> None:
    """From the command line's algorithm and settings, to the last line that score_peer.py reads."""
    read: set[str] = set()
    score = train_and_score(sys.argv[1], Settings(json.loads(sys.argv[2]), read))
    print(json.dumps([float(score), sorted(read)]))
