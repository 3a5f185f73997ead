"""`env.wrappers`: finding each class, and giving it its arguments in the types that it asks for."""

import ast
import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from refrl.base.errors import InputError, nearest
from refrl.envs.interface import blaming


def _refuse_standard_library(module: str, key: str) -> None:
    """It has no environments, and a run folder from someone else may name any of its functions."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(f"{key}: {module} is of Python's standard library, and is not called.")


def member(module: Any, name: str, key: str) -> Any:
    """None if there is none. A module may have imported it from elsewhere."""
    found = getattr(module, name, None)
    if inspect.isroutine(found) or inspect.isclass(found):
        _refuse_standard_library(getattr(found, "__module__", None) or "", key)
    return found


def named_modules(env: Any) -> list[str]:
    """Those that the `env` section of a config would import."""
    names = [env.name, *(split_wrapper(wrapper)[0] for wrapper in env.wrappers or ())]
    return [name.replace(":", ".").rpartition(".")[0] for name in names if isinstance(name, str)]


def import_module(module: str, key: str) -> Any:
    """The module may lie in the working directory."""
    _refuse_standard_library(module, key)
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


def split_wrapper(wrapper: Any) -> tuple[Any, dict[str, Any]]:
    """An entry of `env.wrappers` as its class's name, unchecked, and its arguments."""
    kwargs = dict(wrapper) if isinstance(wrapper, Mapping) else {"_target_": wrapper}
    return kwargs.pop("_target_", None), kwargs


def wrap(env: Any, wrapper: str | Mapping[str, Any]) -> Any:
    target, kwargs = split_wrapper(wrapper)
    if not isinstance(target, str):
        raise InputError(
            f"env.wrappers: {wrapper} names no class. Write my_module.MyWrapper, or "
            "{_target_: my_module.MyWrapper, argument: value}."
        )
    is_batched = not isinstance(env, gymnasium.Env) or isinstance(env, VectorEnv)
    kind = _find(target, "gymnasium.wrappers" + ".vector" * is_batched)
    if is_batched and not (isinstance(env, VectorEnv) and _wraps_batches(kind)):
        raise InputError(
            f"env.wrappers: {target} cannot wrap a batched simulator. A VectorEnv takes those of "
            "gymnasium.wrappers.vector, and a TorchRL environment brings its own transforms."
        )
    culprit = f"env.wrappers: {target} does not take {kwargs}"
    parameters = inspect.signature(kind).parameters
    try:
        for name in kwargs.keys() & parameters.keys():
            kwargs[name] = _as_annotated(kwargs[name], parameters[name])
        with blaming(culprit):
            return kind(env, **kwargs)
    except (AssertionError, TypeError, ValueError, gymnasium.error.Error) as error:
        if not kind.__module__.startswith("gymnasium."):
            raise  # the user's own code, with its traceback
        raise InputError(f"{culprit} on {env.observation_space}: {error!r:.300}") from error


def _wraps_batches(kind: Any) -> bool:
    return not (inspect.isclass(kind) and issubclass(kind, gymnasium.Wrapper))


def _find(target: str, home: str = "gymnasium.wrappers") -> Any:
    module, _, name = target.replace(":", ".").rpartition(".")
    imported = import_module(module or home, "env.wrappers")
    if not hasattr(imported, name):
        raise InputError(f"env.wrappers: there is no {target}.{nearest(name, dir(imported))}")
    return member(imported, name, "env.wrappers")


def _as_annotated(value: Any, parameter: inspect.Parameter) -> Any:
    """A config has only lists and text where Python has tuples, arrays, dtypes and functions."""
    annotation = str(parameter.annotation).lower()
    wants_tuple = "tuple" in annotation or isinstance(parameter.default, tuple)
    if isinstance(value, str) and wants_tuple:
        with contextlib.suppress(ValueError, SyntaxError):
            value = list(ast.literal_eval(value))  # YAML reads (64, 64) as text
    if isinstance(value, list) and wants_tuple:
        return tuple(value)
    if isinstance(value, list) and "ndarray" in annotation:
        return np.array(value, np.float32 if "floating" in annotation else None)
    if isinstance(value, str) and parameter.name == "dtype" and "str" not in annotation:
        return np.dtype(value.rpartition(".")[2]).type
    return _find(value) if isinstance(value, str) and "callable" in annotation else value
