"""The task as a training script sees it."""

from typing import Any

import torch
from omegaconf import DictConfig
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec, Unbounded

from refrl.base.catalog import task_presets
from refrl.base.errors import InputError
from refrl.envs.atari import AtariGames
from refrl.envs.build import plain, probe_spaces
from refrl.envs.interface import Recorded, Simulators
from refrl.envs.simulator import InProcess
from refrl.envs.spaces import IF_CONTINUOUS, Actions, Spaces
from refrl.envs.workers import InWorkers


def _action_spec(actions: Actions) -> TensorSpec:
    if actions.is_continuous:
        return Bounded(-1, 1, actions.shape) if actions.bounded.all() else Unbounded(actions.shape)
    if actions.shape:
        return MultiCategorical(actions.counts.tolist(), remove_singleton=False)
    return Categorical(int(actions.counts))


class Env:
    """A task's specs, and its simulators if the run collects. `make_env` builds one."""

    def __init__(self, cfg: DictConfig, dataset: Recorded | None) -> None:
        self.settings, self.dataset = plain(cfg.env), dataset
        self.name, self.num_envs = self.settings["name"], self.settings["num_envs"]
        if self.settings["restore"] == "auto":  # any other environment may be real hardware
            self.settings["restore"] = self.name in task_presets().values()
        self.simulators: Simulators | None = None
        self.collectors: list[Any] = []  # by their frames, replay tells new rows from added ones
        self.buffer_names: list[str] = []
        self.spaces: Spaces
        if cfg.get("collector", {}).get("total_frames"):
            self.simulators = self._start(cfg.seed, cfg.threads)
            self.spaces = self.simulators.spaces
        else:
            self.spaces = dataset.spaces if dataset else probe_spaces(cfg.env)
        observations = self.spaces.observations
        try:
            observations.object_to_flattening(refuse=not cfg.get("resume"))  # a stored run goes on
        except InputError:
            self.close()
            raise
        self.observation_spec: TensorSpec = Unbounded(observations.shape)
        if brightest := observations.divisor(self.settings.get("image_max")):
            self.observation_spec = Bounded(0, brightest, observations.shape, dtype=torch.uint8)
        self.action_spec = _action_spec(self.spaces.actions)

    def _start(self, seed: int, threads: int) -> Simulators:
        if self.settings["library"] == "ale":
            return AtariGames(self.settings, seed, threads)
        if self.settings["workers"]:
            return InWorkers(self.settings, seed)
        return InProcess(self.settings, seed, range(self.num_envs))

    def refuse(self, **alternatives: str) -> None:
        """Stop if the task has a trait that is named here, and recommend the value instead.

        The traits: `continuous`, `unbounded`, `discrete` and `multi_discrete` actions; `images`.
        """
        traits = self.spaces.traits()
        found = [trait for trait in traits if trait in alternatives]
        if found:
            self.close()
            guessed = self.name is None and found == ["discrete"]
            raise InputError(
                f"{self.name or 'The dataset'} has {' and '.join(traits[t] for t in found)}, "
                f"which this algorithm cannot handle. Try {alternatives[found[-1]]}."
                + (f" {IF_CONTINUOUS}" if guessed else "")
            )

    def close(self) -> None:
        if self.simulators:
            self.simulators.close()
            self.simulators = None


def make_env(cfg: DictConfig, dataset: Recorded | None = None) -> Env:
    """The task that `cfg.env` describes, or with `env.name=null` only the dataset's spaces."""
    return Env(cfg, dataset)
