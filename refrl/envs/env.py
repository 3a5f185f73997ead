"""The task as a training script sees it."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

import gymnasium
import torch
from omegaconf import DictConfig
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded

from refrl.base.catalog import task_presets
from refrl.base.errors import InputError, say
from refrl.base.seeds import derive_seed
from refrl.base.world import world
from refrl.envs.atari import AtariGames
from refrl.envs.batched.copies import Copies
from refrl.envs.build import build_single, plain, spaces_of
from refrl.envs.interface import Recorded, Simulators
from refrl.envs.observations import Observations
from refrl.envs.simulator import InProcess
from refrl.envs.spaces import IF_CONTINUOUS, Actions, Spaces
from refrl.envs.workers import InWorkers

# A script names those of these traits that it can handle, so that an older copy refuses a new one.
ON_REQUEST = ("structured", "float_images", "action_mask")
MANY = 32  # environments


def probe_spaces(settings: DictConfig) -> Spaces:
    """The spaces of a task, from a simulator that is closed again."""
    values = plain(settings)
    if values.get("batched"):
        with closing(Copies(values, 1, 0)) as copies:
            return copies.spaces
    with closing(build_single(values)) as env:
        return spaces_of(env, values)


def _spec(part: Observations, image_max: int | None) -> TensorSpec:
    if not part.is_image:
        return Unbounded(part.shape)
    if brightest := part.divisor(image_max):
        return Bounded(0, brightest, part.shape, dtype=torch.uint8)
    space: Any = part.space
    dtype = torch.float16 if part.dtype == "float16" else torch.float32
    low, high = torch.tensor([space.low.min(), space.high.max()], dtype=torch.float64).to(dtype)
    return Bounded(low, high, part.shape, dtype=dtype)


def _action_spec(actions: Actions) -> TensorSpec:
    if actions.is_continuous:
        return Bounded(-1, 1, actions.shape) if actions.bounded.all() else Unbounded(actions.shape)
    if actions.shape:
        return MultiCategorical(actions.counts.tolist(), remove_singleton=False)
    return Categorical(int(actions.counts))


class Env:
    """A task's specs, and its simulators if the run collects. `make_env` builds one."""

    def __init__(self, cfg: DictConfig, dataset: Recorded | None, accept: Collection[str]) -> None:
        self.settings, self.dataset = plain(cfg.env), dataset
        self.name, self.num_envs = self.settings["name"], self.settings["num_envs"]
        if self.settings["restore"] == "auto":  # any other environment may be real hardware
            self.settings["restore"] = self.name in task_presets().values()
        self.simulators: Simulators | Copies | None = None
        self.collectors: list[Any] = []  # by their frames, replay tells new rows from added ones
        self.buffer_names: list[str] = []
        self.spaces: Spaces
        if cfg.get("collector", {}).get("total_frames"):
            shared = self.settings.get("batched") == "once"
            self.simulators = self._start(
                world.own(cfg.seed), cfg.threads, shared and cfg.eval.video
            )
            self.spaces = self.simulators.spaces
        else:
            self.spaces = dataset.spaces if dataset else probe_spaces(cfg.env)
        arrays = self.spaces.observations.arrays
        try:
            self._refuse_unless(accept)
            for part in arrays.values():
                part.object_to_flattening(refuse=not cfg.get("resume"))  # a stored run goes on
        except InputError:
            self.close()
            raise
        specs = {key: _spec(part, self.settings.get("image_max")) for key, part in arrays.items()}
        self.observation_spec: TensorSpec = (
            specs["observation"]
            if "observation" in specs
            else Composite({key[1]: spec for key, spec in specs.items()})
        )
        self.action_spec = _action_spec(self.spaces.actions)

    def _start(self, seed: int, threads: int, render: bool) -> Simulators | Copies:
        spec = gymnasium.registry.get(self.name.rpartition(":")[2])
        if self.settings.get("batched"):
            if spec and not spec.vector_entry_point:
                say(f"{self.name} has no batched form, so Gymnasium steps its copies one by one.")
            copies = Copies(self.settings, self.num_envs, derive_seed(seed, "env"), render)
            if copies.count != self.num_envs:
                raise InputError(
                    f"{self.name} got num_envs={self.num_envs}, but has {copies.count} copies."
                )
            return copies
        if spec and spec.vector_entry_point and self.num_envs >= MANY:
            say(f"{self.name} has a batched form, which is much faster: env.batched=true.")
        if self.settings["library"] == "ale":
            if self.settings.get("action_mask") is not None:
                raise InputError("env.action_mask: Atari games have no mask.")
            return AtariGames(self.settings, seed, threads)
        if self.settings["workers"]:
            return InWorkers(self.settings, seed)
        return InProcess(self.settings, seed, range(self.num_envs))

    def _refuse_unless(self, accept: Collection[str]) -> None:
        if unknown := set(accept) - set(ON_REQUEST):
            raise InputError(f"make_env: accept takes {ON_REQUEST}, not {min(unknown)!r}.")
        for trait, description in self.spaces.traits().items():
            if trait in ON_REQUEST and trait not in accept:
                raise InputError(
                    f"{self.name or 'The dataset'} has {description}, which this script cannot "
                    f'handle. One that can says so with make_env(cfg, accept=["{trait}"]): see '
                    "docs/tasks.md for which do, and how."
                )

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


def make_env(
    cfg: DictConfig, dataset: Recorded | None = None, *, accept: Collection[str] = ()
) -> Env:
    """The task that `cfg.env` describes, or with `env.name=null` only the dataset's spaces.

    It is refused if it is `structured`, has `float_images` or an `action_mask`, unless accepted.
    """
    return Env(cfg, dataset, accept)
