"""Builds one Gymnasium environment from the `env` section of the config."""

import importlib
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import gymnasium
from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError, import_extra, nearest, say
from refrl.envs.interface import Settings, blaming
from refrl.envs.spaces import Actions, Observations, Spaces


def plain(settings: DictConfig | Settings) -> dict[str, Any]:
    """Environments expect lists and dicts, and worker processes something they can unpickle."""
    container: Any = OmegaConf.to_container(OmegaConf.create(dict(settings)), resolve=True)
    return container


def build_single(settings: Settings, render: bool = False) -> gymnasium.Env:
    """The task with its step limit and the user's wrappers."""
    name, library = settings["name"], settings["library"]
    kwargs, limit = dict(settings["kwargs"] or {}), settings["max_episode_steps"]
    env: gymnasium.Env
    with blaming(f"env.kwargs={kwargs} does not suit {name}"):
        if library == "ale":
            from refrl.envs.atari import AtariGame

            return AtariGame(settings)
        if library == "dm_control":
            from refrl.envs.dm_suite import DeepMindControl

            env = DeepMindControl(name, kwargs)
        elif factory := _find_factory(name):
            if render and "render_mode" in inspect.signature(factory).parameters:
                kwargs["render_mode"] = "rgb_array"
            env = _adapt(factory(**kwargs), name)
        elif library == "torchrl":
            raise InputError(f"env.name={name}: a TorchRL environment is named module:Class.")
        else:
            env, limit = _make_registered(name, kwargs, limit, render), None
    if limit:
        env = gymnasium.wrappers.TimeLimit(env, limit)
    for wrapper in settings["wrappers"] or []:
        env = _wrap(env, wrapper)
    return env


def spaces_of(env: gymnasium.Env, settings: Settings) -> Spaces:
    observations = Observations(env.observation_space, settings["frame_stack"])
    return Spaces(observations, Actions(env.action_space))


def probe_spaces(settings: DictConfig) -> Spaces:
    """The spaces of a task, from an environment that is closed again."""
    values = plain(settings)
    with build_single(values) as env:
        spaces = spaces_of(env, values)
    return spaces


def _import(module: str, key: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"{key}: there is no module {module}, installed or in {os.getcwd()}."
        ) from error


def _find_factory(name: str) -> Callable[..., Any] | None:
    """`module:Name` is an id that the module registers, or else a class or function in it."""
    module, _, attribute = name.rpartition(":")
    if not module:
        return None
    imported = _import(module, f"env.name={name}")
    return None if attribute in gymnasium.registry else getattr(imported, attribute, None)


def _adapt(env: Any, name: str) -> gymnasium.Env:
    if isinstance(env, gymnasium.Env):
        return env
    from refrl.envs.torchrl_adapter import EnvBase, FromTorchRL

    if not isinstance(env, EnvBase):
        raise InputError(f"env.name={name} is neither a gymnasium.Env nor a TorchRL EnvBase.")
    return FromTorchRL(env)


def _make_registered(
    name: str, kwargs: dict[str, Any], limit: int | None, render: bool
) -> gymnasium.Env:
    env_id = name.rpartition(":")[2]
    if _is_atari(env_id):
        raise InputError(f"{name} is an Atari game. Use its preset: env=atari env.name={name}")
    if render:
        kwargs["render_mode"] = "rgb_array"
    spec = gymnasium.registry.get(env_id)
    is_mujoco = spec and "gymnasium.envs.mujoco" in str(spec.entry_point)
    try:
        with warnings.catch_warnings(), _quiet_mujoco(name) if is_mujoco else nullcontext():
            # The presets use the -v4 tasks on purpose: they are nearest to the published results.
            warnings.filterwarnings("ignore", message="(?s).*out of date")
            return gymnasium.make(env_id, limit, disable_env_checker=True, **kwargs)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        hint = nearest(env_id, gymnasium.registry) or " Your own is named my_module:MyEnv-v0."
        raise InputError(f"env.name={name} is not a known environment.{hint}") from error
    except (gymnasium.error.Error, ImportError) as error:
        if spec is None or str(spec.entry_point).startswith(("gymnasium.", "<function _raise")):
            raise InputError(f"env.name={name} cannot be built: {error}") from error
        raise


@contextmanager
def _quiet_mujoco(name: str) -> Iterator[None]:
    """Drop MuJoCo's notice about Gymnasium's own models, which it also writes to a log file."""
    mujoco = import_extra("mujoco", "mujoco", name)
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: None if "settotalmass" in text else say(text))
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)


def _is_atari(env_id: str) -> bool:
    if env_id not in gymnasium.registry and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")  # registers its ids
    spec = gymnasium.registry.get(env_id)
    if spec is None:
        return env_id.startswith("ALE/") or "NoFrameskip" in env_id
    return "ale_py" in str(spec.entry_point)


def split_wrapper(wrapper: Any) -> tuple[Any, dict[str, Any]]:
    """An entry of `env.wrappers` as its class's name, unchecked, and its arguments."""
    kwargs = dict(wrapper) if isinstance(wrapper, Mapping) else {"_target_": wrapper}
    return kwargs.pop("_target_", None), kwargs


def _wrap(env: gymnasium.Env, wrapper: str | Mapping[str, Any]) -> gymnasium.Env:
    target, kwargs = split_wrapper(wrapper)
    if not isinstance(target, str):
        raise InputError(
            f"env.wrappers: {wrapper} names no class. Write my_module.MyWrapper, or "
            "{_target_: my_module.MyWrapper, argument: value}."
        )
    module, _, name = target.replace(":", ".").rpartition(".")
    imported = _import(module or "gymnasium.wrappers", "env.wrappers")
    if not hasattr(imported, name):
        raise InputError(f"env.wrappers: there is no {target}.{nearest(name, dir(imported))}")
    with blaming(f"env.wrappers: {target} does not take {kwargs}"):
        return getattr(imported, name)(env, **kwargs)
