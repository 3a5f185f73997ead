"""Builds a batched simulator from the `env` section of the config."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv
from torchrl.envs import EnvBase

from refrl.base.errors import InputError
from refrl.envs.batched.torchrl_batch import TorchRLBatch
from refrl.envs.batched.vector import Vector
from refrl.envs.build import build_single, find_factory
from refrl.envs.interface import Settings, blaming
from refrl.envs.torchrl_adapter import without_init_stats
from refrl.envs.wrappers import wrap


def _takes(factory: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(factory).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def build_batched(settings: Settings, count: int, seed: int, render: bool) -> Vector | TorchRLBatch:
    name, kwargs = settings["name"], dict(settings["kwargs"] or {}) | {"num_envs": count}
    if settings["library"] not in ("gymnasium", "torchrl") or settings["workers"]:
        raise InputError(
            "env.batched goes with neither env.workers nor env.library=ale or dm_control: one "
            "simulator steps all the copies."
        )
    if (factory := find_factory(name)) is None:
        spec = gymnasium.registry.get(name.rpartition(":")[2])
        if spec is None or spec.vector_entry_point is None:
            singles = [partial(build_single, settings, render)] * count
            return Vector(SyncVectorEnv(singles, copy=False), settings, None)
        factory = cast(Callable[..., Any], partial(gymnasium.make_vec, spec.id))
    if limit := settings["max_episode_steps"]:
        if not _takes(factory, "max_episode_steps"):
            raise InputError(
                f"env.max_episode_steps: a batched simulator ends its own episodes, and {name} "
                "takes no max_episode_steps. Give it that argument."
            )
        kwargs["max_episode_steps"] = limit
    if render and _takes(factory, "render_mode"):
        kwargs["render_mode"] = "rgb_array"

    # envpool names no arguments, and is seeded only as it is built.
    is_named = "seed" in inspect.signature(factory).parameters or name.startswith("envpool:")
    takes_seed = is_named and "seed" not in kwargs

    def make(seed: int) -> Any:
        more = {"seed": seed % (1 << 30)} if takes_seed else {}  # room to add a copy's index
        with (
            blaming(f"env.batched calls {name} with {kwargs | more}"),
            without_init_stats(),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", message="(?s).*(out of date|precision lowered)")
            env = factory(**kwargs | more)
        for wrapper in settings["wrappers"] or ():
            env = wrap(env, wrapper)
        return env

    if isinstance(env := make(seed), EnvBase):
        return TorchRLBatch(env, settings)
    if not isinstance(env, VectorEnv):
        raise InputError(
            f"env.batched needs a gymnasium.vector.VectorEnv or a batched TorchRL environment, and "
            f"{name} gave a {type(env).__name__}."
        )
    if not hasattr(env.unwrapped, "all_env_ids"):
        return Vector(env, settings, None)
    if not is_named:
        raise InputError(f"envpool is seeded as it is built, so {name} must take seed= for it.")
    return Vector(env, settings, make)
