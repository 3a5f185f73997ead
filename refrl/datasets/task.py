"""Settling the task between the user's `env` settings and a dataset's metadata.

Metadata comes from a stranger. It may choose among the environments that are registered already
and a few of Gymnasium's own wrappers, and never names anything else to import.
"""

from typing import Any

import gymnasium as gym
from omegaconf import DictConfig, OmegaConf, open_dict

from refrl.base.errors import InputError, say
from refrl.datasets.source import Task
from refrl.envs.wrappers import split_wrapper

TRUSTED_WRAPPERS = {
    "ClipAction",
    "ClipReward",
    "DelayObservation",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "MaxAndSkipObservation",
    "RescaleAction",
    "RescaleObservation",
    "StickyAction",
    "TimeAwareObservation",
    "TimeLimit",
}
BOOKKEEPING_WRAPPERS = {"DataCollector", "RecordEpisodeStatistics", "RecordVideo"}


def settle_task(env: DictConfig, task: Task | None) -> None:
    """Fill in `env` from the dataset's task, or refuse if the two disagree."""
    if task is None:
        if env.name == "auto":
            raise InputError(
                "It does not say which task it is from. Name the task with env.name=ID, or train "
                "without a simulator with env.name=null."
            )
        return
    if "${" in repr(task):
        raise InputError(
            "The task in its metadata holds a ${...} expression, which the configuration would "
            "evaluate. Train without a simulator with env.name=null."
        )
    named = env.name != "auto"
    if named and _bare(env.name) != _bare(task.name):
        raise InputError(
            f"It is from {task.name}, but env.name is {env.name}. Use env.name=auto for the "
            "dataset's own task, or another dataset."
        )
    if not named:
        _refuse_import(task)
    if task.action_mask and env.get("action_mask") is None:  # it may name a method, to be called
        say(f"Warning: it was recorded with env.action_mask={task.action_mask}, which is not set.")
    kwargs = _merged_kwargs(env, task)
    wrappers = env.wrappers or _trusted_wrappers(task, named)
    with open_dict(env):
        env.kwargs, env.wrappers = kwargs, wrappers
        env.max_episode_steps = env.max_episode_steps or task.max_episode_steps
        env.library = task.library or env.library
        env.name = env.name if named else task.name


def step_limit(env: DictConfig) -> int | None:
    """Call this once the environment has been built, and so registered."""
    spec = gym.registry.get(_bare(env.name or ""))
    return env.max_episode_steps or (spec.max_episode_steps if spec else None)


def _bare(name: str) -> str:
    return name.rpartition(":")[2]


def _refuse_import(task: Task) -> None:
    if ":" in task.name:
        name = task.name
    elif task.library not in (None, "gymnasium") or task.name in gym.registry:
        return
    else:
        package = str(task.entry_point or "MODULE").partition(":")[0].partition(".")[0]
        name = f"{package}:{task.name}"
    raise InputError(
        f"Its task, {task.name}, needs an import, and nothing is imported on a dataset's word. "
        f"If you trust that module, pass env.name={name}; or env.name=null for no simulator."
    )


def _merged_kwargs(env: DictConfig, task: Task) -> dict[str, Any]:
    given: Any = OmegaConf.to_container(env.kwargs, resolve=True) if env.kwargs else {}
    for key, value in given.items():
        if task.kwargs.get(key, value) != value:
            raise InputError(
                f"It was recorded with {key}={task.kwargs[key]}, but env.kwargs.{key} is {value}."
            )
    return task.kwargs | given


def _trusted_wrappers(task: Task, named: bool) -> list[Any]:
    wrappers = []
    for wrapper in task.wrappers:
        given, kwargs = split_wrapper(wrapper)
        target = str(given)
        name = target.replace(":", ".").rpartition(".")[2]
        if name in BOOKKEEPING_WRAPPERS:
            continue
        if name in TRUSTED_WRAPPERS and (target == name or target.startswith("gymnasium.wrappers")):
            wrappers.append({"_target_": f"gymnasium.wrappers.{name}", **kwargs})
            continue
        fact = f"recorded through the wrapper {target}, which is not imported on a dataset's word"
        if not named:
            raise InputError(
                f"It was {fact}. If you trust it, list the wrappers in env.wrappers; or pass "
                f"env.name={task.name} to run the task without it."
            )
        say(f"The dataset was {fact}. The task runs without it; env.wrappers would add it.")
    return wrappers
