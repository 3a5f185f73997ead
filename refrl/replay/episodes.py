"""Holds steps back until their episode is whole."""

from typing import Any

from tensordict import TensorDict

from refrl.base.errors import RunError
from refrl.base.transfer import fetch
from refrl.replay.storage import stored_fields
from refrl.utils.batches import nest

MAX_PIECES = 256  # of an episode in progress, before they are joined


class EpisodeHold:
    """Keeps each environment's steps until its episode ends, so that no batch boundary cuts it."""

    def __init__(self, longest: int = 1_000_000) -> None:
        self._longest = longest
        self._held: dict[int, list[TensorDict]] = {}

    def release(self, steps: TensorDict) -> list[TensorDict]:
        """The episodes that a batch [env, time] completes, each [time] and on the CPU."""
        episodes, steps = [], nest(fetch(stored_fields(steps)), steps.shape)
        for env, stream in enumerate(steps.unbind(0)):
            held = self._held.setdefault(env, [])
            if held and stream["is_init"][0]:  # a resume could not restore that episode
                episodes.append(TensorDict.cat(held))
                held.clear()
            start = 0
            for last in stream["next", "done"].flatten().nonzero().flatten().tolist():
                episodes.append(TensorDict.cat([*held, stream[start : last + 1]]))
                held.clear()
                start = last + 1
            if start < len(stream):
                held.append(stream[start:])
            if len(held) == MAX_PIECES:
                held[:] = [TensorDict.cat(held)]
                if len(held[0]) > self._longest:
                    raise RunError(
                        "Steps are held until their episode ends, but this one is longer than "
                        "the replay buffer. Set env.max_episode_steps."
                    )
        return episodes

    def state_dict(self) -> dict[int, Any]:
        return {env: TensorDict.cat(held).to_dict() for env, held in self._held.items() if held}

    def load_state_dict(self, state: dict[int, Any]) -> None:
        self._held = {
            env: [TensorDict(steps, len(steps["action"])).clone()] for env, steps in state.items()
        }
