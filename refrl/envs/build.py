"""Builds one Gymnasium environment from the `env` section of the config."""

import importlib
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import gymnasium
from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError, import_extra, nearest, say
from refrl.envs.checks import FirstEpisode, layers
from refrl.envs.info import info_keys
from refrl.envs.interface import Settings, blaming
from refrl.envs.spaces import Spaces, make_spaces
from refrl.envs.wrappers import import_module, member, wrap

FROM_OLD_GYM = "One for the old Gym must be updated, or converted with shimmy."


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
        elif factory := find_factory(name):
            if render and "render_mode" in inspect.signature(factory).parameters:
                kwargs["render_mode"] = "rgb_array"
            env = _from_factory(factory, kwargs, settings)
        elif library == "torchrl":
            raise InputError(f"env.name={name}: a TorchRL environment is named module:Class.")
        else:
            spec = gymnasium.registry.get(name.rpartition(":")[2])
            if spec and spec.entry_point is None:
                raise _is_batched(settings)
            env, limit = _make_registered(name, kwargs, limit, render), None
    for side in ("observation_space", "action_space"):
        if not isinstance(getattr(env, side, None), gymnasium.Space):
            raise InputError(f"env.name={name} must declare its {side}, from gymnasium.spaces.")
    for layer in layers(env):
        FirstEpisode(layer)
    if limit:
        env = gymnasium.wrappers.TimeLimit(env, limit)
    for wrapper in settings["wrappers"] or []:
        env = wrap(env, wrapper)
        FirstEpisode(env)
    return env


def spaces_of(env: gymnasium.Env, settings: Settings) -> Spaces:
    return make_spaces(env.observation_space, env.action_space, settings, _unflattened(env))


def _unflattened(env: gymnasium.Env) -> gymnasium.Space | None:
    """The space behind `FlattenObservation`, which still has the names of the parts."""
    named = gymnasium.spaces.Dict | gymnasium.spaces.Tuple
    for layer in () if isinstance(env.observation_space, named) else layers(env):
        inner = layer.env if isinstance(layer, gymnasium.wrappers.FlattenObservation) else None
        if inner and isinstance(inner.observation_space, named):
            return inner.observation_space
    return None


def find_factory(name: str) -> Callable[..., Any] | None:
    """`module:Name` is an id that the module registers, or else a class or function in it."""
    module, _, attribute = name.rpartition(":")
    if not module:
        return None
    imported = import_module(module, f"env.name={name}")
    return None if attribute in gymnasium.registry else member(imported, attribute, "env.name")


def _is_batched(settings: Settings) -> InputError:
    remedy = "Set env.batched=true, and the number of copies with env.num_envs."
    if settings.get("batched"):
        remedy = "This needs one copy alone, so use the task's single form."
    return InputError(f"env.name={settings['name']} is a batched simulator. {remedy}")


def _from_factory(
    factory: Callable[..., Any], kwargs: dict[str, Any], settings: Settings
) -> gymnasium.Env:
    name = settings["name"]
    guard: Callable[[], Any] = nullcontext
    if "torchrl" in sys.modules:  # a worker process does not wait for it otherwise
        from refrl.envs.torchrl_adapter import without_init_stats as guard
    count = inspect.signature(factory).parameters.get("num_envs")
    if count and count.default is count.empty and "num_envs" not in kwargs:
        raise _is_batched(settings)
    with guard():
        env = factory(**kwargs)
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise _is_batched(settings)
    if not isinstance(env, gymnasium.Env):
        from refrl.envs.torchrl_adapter import EnvBase, FromTorchRL

        if isinstance(env, EnvBase) and env.batch_size:
            raise _is_batched(settings)
        env = FromTorchRL(env, info_keys(settings)) if isinstance(env, EnvBase) else env
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"env.name={name} is neither a gymnasium.Env nor a TorchRL EnvBase. {FROM_OLD_GYM}"
        )
    return env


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
        hint = nearest(env_id, gymnasium.registry) + (
            " Importing its module did not register it; you may name its class, as module:Class."
            if ":" in name
            else " A task of another package, or your own, is named package:Id, as in "
            "gymnasium_robotics:FetchReach-v4."
        )
        raise InputError(f"env.name={name} is not a known environment.{hint}") from error
    except TypeError as error:
        if "inherit" not in str(error):
            raise
        raise InputError(f"env.name={name} is not a gymnasium.Env. {FROM_OLD_GYM}") from error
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
