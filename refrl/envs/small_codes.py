"""Notices images that are declared up to 255, and hold only small codes."""

from tensordict import TensorDict

from refrl.base.errors import say
from refrl.envs.env import Env

LARGEST_CODE, FRAMES_TO_JUDGE = 31, 200


class SmallCodes:
    def __init__(self, env: Env, total_frames: int) -> None:
        self._enough = min(FRAMES_TO_JUDGE, total_frames)
        self._brightest = {
            key: 0
            for key, image in env.spaces.observations.images.items()
            if image.divisor(None) == 255 and not env.settings.get("image_max")
        }

    def look(self, steps: TensorDict, frames: int) -> None:
        if not self._brightest:
            return
        self._brightest = {k: max(v, int(steps[k].max())) for k, v in self._brightest.items()}
        if frames < self._enough:
            return
        if (faintest := min(self._brightest.values())) <= LARGEST_CODE:
            say(
                f"Warning: the images are declared up to 255, but none so far passes {faintest}. "
                "If they hold codes, set env.image_max to the largest code: divided by 255, they "
                "are too faint to learn from."
            )
        self._brightest = {}
