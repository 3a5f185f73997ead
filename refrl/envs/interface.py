"""What every kind of simulator shares."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from refrl.base.errors import InputError
from refrl.envs.spaces import Spaces

Settings = Mapping[str, Any]


class Episode(NamedTuple):
    score: float
    length: int
    success: float | None = None


class Step(NamedTuple):
    observation: np.ndarray  # the true successor, also when the episode ends here
    reward: float
    terminated: bool
    truncated: bool
    restart: np.ndarray | None = None  # the next episode's first observation
    episode: Episode | None = None


class Simulators(Protocol):
    """Several environments stepped together. Actions are in the environment's own terms."""

    spaces: Spaces

    def reset(self) -> Sequence[np.ndarray]: ...

    def step(self, actions: np.ndarray) -> Sequence[Step]: ...

    def state_dict(self) -> Any: ...

    def restore(self, state: Any) -> Sequence[tuple[np.ndarray, bool]]:
        """Each environment's observation, and whether it is the one that was saved."""

    def close(self) -> None: ...


class Recorded(Protocol):
    """What a task knows of its dataset."""

    spaces: Spaces
    transitions: Any
    held_out: Any
    episode_returns: np.ndarray
    fingerprint: str

    def normalized_score(self, score: float) -> tuple[str, float] | None: ...


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report a call with the wrong arguments as bad input; other errors keep their traceback."""
    try:
        yield
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise InputError(f"{culprit}: {str(error).split(' was raised from')[0]}") from error
