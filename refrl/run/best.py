"""The policy that has scored highest in a run's evaluations."""

from typing import Any

from omegaconf import DictConfig
from torch import Tensor, nn

from refrl.base.errors import say
from refrl.base.run_folder import BEST_POLICY, RunFolder
from refrl.policy.export import PolicyFile


class Best:
    """Its file is written at once, so that it outlasts a crash or a divergence."""

    def __init__(
        self, policy: nn.Module, file: PolicyFile, folder: RunFolder, settings: DictConfig
    ) -> None:
        self._policy, self._file, self._folder = policy, file, folder
        self._method = (settings.epsilon, settings.max_episode_steps)
        self.step: int | None = None
        self._score: float | None = None
        self._weights: dict[str, Tensor] = {}

    def offer(self, step: int, score: float, is_last: bool = False) -> None:
        """A tie goes to the later policy, which has learned for longer."""
        if self._score is None or score >= self._score:
            live = self._policy.state_dict()
            self._weights = {name: value.to("cpu", copy=True) for name, value in live.items()}
            self.step, self._score = step, score
        if is_last or self.step == step:
            self._write()

    def _write(self) -> None:
        if self.step is None:
            (self._folder.path / BEST_POLICY).unlink(missing_ok=True)
        else:
            self._file.write(BEST_POLICY, self._weights)
        self._folder.update(best_step=self.step, best_return_mean=None, best_return_std=None)

    def state_dict(self) -> dict[str, Any]:
        weights, method = self._weights, self._method
        return {"step": self.step, "score": self._score, "weights": weights, "method": method}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Format 1 has no state."""
        if state and state["step"] is not None:
            self.step, self._score = state["step"], state["score"]
            self._weights = {name: value.clone() for name, value in state["weights"].items()}
            if state["method"] != self._method:
                say("Evaluations are scored differently now, so the next one becomes the best.")
                self._score = None
        self._write()
