"""A run as a training script sees it: counters, and the calls that log, evaluate and save."""

from collections.abc import Callable, Mapping
from typing import Any

from tensordict import TensorDict
from torch import nn

from refrl.envs.env import Env
from refrl.run.evaluation import Diagnose
from refrl.run.session import Session


def _counter(name: str) -> Any:
    return property(
        lambda run: getattr(run._session, name), lambda run, n: setattr(run._session, name, n)
    )


class Run:
    """`refrl.main` makes one and passes it to the script.

    `step` counts frames and offline updates; `frames` and `updates` count each kind alone.
    """

    step, frames, updates = _counter("step"), _counter("frames"), _counter("updates")

    def __init__(self, session: Session) -> None:
        self._session, self.device, self.folder = session, session.device, session.folder.path

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, for schedules."""
        return min(self._session.step / self._session.budget, 1.0)

    def accelerate(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` as one compiled graph, or as it is if that could differ or would not pay."""
        return self._session.accelerator(function)

    def track(
        self, env: Env, policy: nn.Module, diagnose: Diagnose | None = None, **parts: Any
    ) -> None:
        """Name all that has state, once, just before the loop. A resumed run is restored here.

        `policy` maps observations to deterministic actions; it is evaluated and exported.
        `diagnose` maps held-out transitions to figures, for training without a simulator.
        """
        self._session.start(env, policy, diagnose, parts)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Numbers or tensors, averaged into the next row. A non-finite loss ends the run.

        A tensor named `histogram/...` or `image/...` also goes whole to wandb or TensorBoard.
        """
        self._session.log.averages.add(metrics, self._session.step)

    def log_update(self, metrics: Mapping[str, Any]) -> None:
        """`log`, and count one update."""
        self._session.updates += 1
        self._session.log.averages.add(metrics, self._session.step)

    def advance(self, steps: TensorDict | None = None) -> None:
        """End an iteration: over a collected batch, or else over one offline update."""
        self._session.advance(steps)
