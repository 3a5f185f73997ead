"""Where episodes end, and which ends are time-outs: the same rules for every format."""

import numpy as np

from refrl.base.errors import say


def settle_ends(
    terminals: np.ndarray,
    timeouts: np.ndarray | None,
    breaks: np.ndarray,
    step_limit: int | None,
    name: str,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that terminate, and all that end an episode. `breaks` end one for another reason."""
    done = terminals | breaks
    done[-1] = True
    if timeouts is None:
        lack = f"{name} has no timeouts, so its episodes end at terminals"
        if not step_limit:
            say(f"{lack}. If they had a step limit, give it as env.max_episode_steps.")
            return terminals, done
        say(f"{lack}, and time out at the task's limit of {step_limit} steps, as in D4RL.")
        timeouts = _at_step_limit(done, step_limit)
        return terminals & ~timeouts, done | timeouts
    # A task can terminate on its last allowed step, but not every time.
    if timeouts.sum() > 1 and terminals[timeouts].all():
        say(f"Every time-out in {name} is also marked terminal; they count as time-outs.")
        terminals = terminals & ~timeouts
    return terminals, done | timeouts


def _at_step_limit(done: np.ndarray, step_limit: int) -> np.ndarray:
    edges = np.concatenate([[0], np.flatnonzero(done) + 1])
    timeouts = np.zeros_like(done)
    for index in np.flatnonzero(np.diff(edges) >= step_limit):
        timeouts[edges[index] + step_limit - 1 : edges[index + 1] : step_limit] = True
    return timeouts
