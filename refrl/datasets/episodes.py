"""Raw episodes in a compact form, which every kind of dataset is read into."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np


@dataclass
class Episodes:
    """Rows in time order. Only the last row of an episode needs a next observation of its own.

    Each observation is thus held once until the transitions are built, which leaves room for the
    copy of one column that `keep` makes.
    """

    observations: np.ndarray  # a frame for each row
    actions: np.ndarray  # float32 or int64 [rows, ...]
    rewards: np.ndarray  # float32 [rows]
    done: np.ndarray  # bool [rows]
    terminated: np.ndarray  # bool [episodes]
    last_observations: np.ndarray  # a frame for each episode
    last_recorded: np.ndarray  # bool [episodes]; if not, the last row's own observation stands in
    as_flagged: np.ndarray | None = None  # `terminated` before time-outs were told from it

    def __len__(self) -> int:
        return len(self.done)

    def last_rows(self) -> np.ndarray:
        return np.flatnonzero(self.done)

    def lengths(self) -> np.ndarray:
        return np.diff(self.last_rows(), prepend=-1)

    def returns(self) -> np.ndarray:
        first_rows = self.last_rows() + 1 - self.lengths()
        return np.add.reduceat(self.rewards, first_rows, dtype=np.float64)

    def digests(self) -> tuple[str, ...]:
        """Its own; then, if that differs, the one of releases that took the flags as they were."""
        same = self.as_flagged is None or np.array_equal(self.as_flagged, self.terminated)
        return tuple(map(self._digest, [self.terminated, self.as_flagged][: 1 if same else 2]))

    def _digest(self, terminated: np.ndarray | None) -> str:
        digest = hashlib.sha256()
        for column in list((vars(self) | {"terminated": terminated}).values())[:-1]:
            digest.update(np.ascontiguousarray(column).view(np.uint8).data)
        return digest.hexdigest()[:16]

    def keep(self, rows: np.ndarray, episodes: np.ndarray) -> None:
        """Apply two masks, one column at a time, so that each old column is freed at once."""
        self.observations = self.observations[rows]
        self.actions = self.actions[rows]
        self.rewards = self.rewards[rows]
        self.done = self.done[rows]
        self.terminated = self.terminated[episodes]
        self.last_observations = self.last_observations[episodes]
        self.last_recorded = self.last_recorded[episodes]

    def drop_rows_without_outcome(self) -> None:
        """A row needs its next observation, unless it is terminal: nothing bootstraps from that."""
        unknown = ~self.last_recorded & ~self.terminated
        if not unknown.any():
            return
        emptied = unknown & (self.lengths() == 1)
        dropped = self.last_rows()[unknown]
        rows = np.ones(len(self), bool)
        rows[dropped] = False
        self.done[dropped - 1] = True
        self.last_recorded = self.last_recorded | unknown
        self.keep(rows, ~emptied)

    def hold_out(self, share: float, generator: np.random.Generator) -> "Episodes | None":
        """Remove and return random whole episodes, or the tail of the only one."""
        count = len(self.terminated)
        if share == 0 or len(self) < 2:
            return None
        if count == 1:
            self._cut_only_episode(len(self) - _part(share, len(self)))
            chosen = np.array([False, True])
        else:
            chosen = generator.permutation(count) < _part(share, count)
        rows = np.repeat(chosen, self.lengths())
        held_out = replace(self)
        held_out.keep(rows, chosen)
        self.keep(~rows, ~chosen)
        return held_out

    def _cut_only_episode(self, row: int) -> None:
        self.done[row - 1] = True
        self.terminated = np.append(False, self.terminated)
        self.last_observations = np.concatenate([self.observations[[row]], self.last_observations])
        self.last_recorded = np.append(True, self.last_recorded)


def _part(share: float, count: int) -> int:
    """At least one, and never all."""
    return min(max(round(share * count), 1), count - 1)
