"""`env.action_mask`: where a task says which actions are legal, and what it says."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from refrl.base.errors import InputError, RunError, nearest


class ActionMask:
    """A mask is flat: a flag for each value of the first choice, then for each of the next."""

    def __init__(self, name: str, counts: np.ndarray) -> None:
        self.name, self.counts = name, counts.ravel()
        self.starts, self.size = self.counts.cumsum() - self.counts, int(counts.sum())
        self._starts = self.starts.tolist()

    def read(self, env: gymnasium.Env, observation: Any, info: Any, ended: bool) -> np.ndarray:
        """After an episode's last step no action is needed: a choice without any allows all."""
        name = self.name
        if isinstance(observation, Mapping) and name in observation:
            found = observation[name]
        elif info and name in info:
            found = info[name]
        else:
            try:
                found = env.get_wrapper_attr(name)
            except AttributeError:
                found = None
            found = found() if callable(found) else found
        if found is None and ended:
            return np.ones(self.size, bool)
        if found is None:
            keys = [*(observation if isinstance(observation, Mapping) else ()), *(info or ())]
            raise InputError(
                f"env.action_mask={name} is no key of the observation or of info, and no method of "
                f"the environment. The keys are: {', '.join(map(str, keys)) or 'none'}."
                f"{nearest(name, [*map(str, keys), *dir(env.unwrapped)])} reset() must give a mask "
                "too, and so must every step that does not end the episode."
            )
        return self.checked(found, ended)

    def checked(self, given: Any, ended: bool = False) -> np.ndarray:
        if isinstance(given, tuple | list) and len(given) == len(self.counts) > 1:
            given = np.concatenate([np.ravel(choice) for choice in given])  # as Gymnasium has it
        values = np.asarray(given).ravel()
        if len(values) != self.size or values.dtype.kind not in "biuf":
            raise InputError(
                f"env.action_mask={self.name} must give {self.size} flags, one for each action, "
                f"but gave {given!r:.80}."
            )
        mask = values.astype(bool)
        if values.dtype != bool and not {0, 1}.issuperset(values.tolist()):
            raise InputError(
                f"env.action_mask={self.name} must hold 1 where an action is legal and 0 where it "
                f"is not, but gave {given!r:.80}."
            )
        if len(self._starts) == 1 and np.count_nonzero(mask):
            return mask
        has_any = np.logical_or.reduceat(mask, self.starts)
        if np.count_nonzero(has_any) == len(has_any):
            return mask
        if ended:
            return mask | np.repeat(~has_any, self.counts)
        which = f" for choice {has_any.argmin()}" if len(has_any) > 1 else ""
        raise InputError(
            f"env.action_mask={self.name} allows no action{which}, but the episode goes on. End it "
            "there, or keep an action that is always legal, such as a pass."
        )

    def allows(self, masks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For each row and choice. The actions are in the agent's terms."""
        places = actions.reshape(len(masks), -1) + self.starts
        return masks[np.arange(len(masks))[:, None], places]

    def enforce(self, masks: np.ndarray, actions: np.ndarray) -> None:
        for row, choices in enumerate(actions.reshape(len(masks), -1).tolist()):
            for start, choice in zip(self._starts, choices, strict=True):  # quicker than `allows`
                if not masks[row, start + choice]:
                    raise RunError(
                        f"The policy chose {actions[row]}, which env.action_mask forbids, so the "
                        "step was not taken. It ignores action_mask, or has diverged."
                    )

    def sample(self, generator: np.random.Generator, masks: np.ndarray) -> np.ndarray:
        """Uniform among the legal values of each choice: [rows, choices]."""
        scores = np.where(masks, generator.random(masks.shape), -1)
        return np.stack([part.argmax(1) for part in np.split(scores, self.starts[1:], 1)], 1)
