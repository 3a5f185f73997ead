"""Recording episodes as a Minari dataset."""

import inspect
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from refrl.base.errors import InputError
from refrl.datasets.minari_reader import SETTINGS_KEY
from refrl.datasets.minari_store import MINARI_ID, store_folder
from refrl.envs.observations import layout_of_space


class Episode(NamedTuple):
    """T steps in the environment's own terms, with T + 1 observations."""

    seed: int | None
    observations: Sequence[Any]
    actions: Sequence[Any]
    rewards: Sequence[float]
    terminations: Sequence[bool]
    truncations: Sequence[bool]
    infos: dict[str, np.ndarray] | None = None


def check_new_id(dataset_id: str) -> Path:
    """Refuse an id that is malformed or taken; return the folder that it stands for."""
    if not MINARI_ID.fullmatch(dataset_id):
        raise InputError(
            f"{dataset_id!r} is not a Minari id. Write NAME-vN or GROUP/NAME-vN with letters, "
            "digits, - and _, such as pendulum/mine-v0. A group has at least two of them."
        )
    folder = store_folder() / dataset_id
    if folder.exists():
        raise InputError(
            f"The dataset {dataset_id} already exists, in {folder}. Choose another name or version."
        )
    return folder


def write_dataset(
    dataset_id: str, env: gym.Env, settings: dict[str, Any], episodes: Iterable[Episode]
) -> Path:
    """Write the episodes as they come. The dataset appears whole or not at all."""
    check_new_id(dataset_id)
    from minari import namespace

    staging = Path(tempfile.mkdtemp(prefix=".collect-", dir=store_folder()))  # hidden from Minari
    try:
        (staging / "dataset").mkdir()
        metadata = {
            "dataset_id": dataset_id,
            "description": "Recorded by refrl collect.",
            SETTINGS_KEY: settings,
        }
        _write(staging / "dataset" / "data", env, metadata, episodes)
        folder = check_new_id(dataset_id)  # another process may have taken it meanwhile
        group = dataset_id.rpartition("/")[0]
        if group and group not in namespace.list_local_namespaces():
            namespace.create_namespace(group)
        (staging / "dataset").rename(folder)
    finally:
        shutil.rmtree(staging)
    return folder


def _write(data: Path, env: gym.Env, metadata: dict[str, Any], episodes: Iterable[Episode]) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    spec = _storable_spec(env, metadata[SETTINGS_KEY])
    lossless: dict[str, Any] = {"jpeg_encoding": False}
    if "jpeg_encoding" not in inspect.signature(MinariStorage.new).parameters:
        parts, lossless = layout_of_space(env.observation_space).values(), {}
        if any(part.dtype == np.uint8 and len(part.shape or ()) > 1 for part in parts):
            raise InputError("Minari stores images as lossy JPEG before 0.5.4. Upgrade it.")
    try:
        storage = MinariStorage.new(data, env.observation_space, env.action_space, spec, **lossless)
    except NotImplementedError as error:
        raise InputError(f"Minari cannot store this task's spaces: {error}.") from error
    storage.update_metadata({**metadata, "minari_version": minari.__version__})
    storage.update_episodes(
        EpisodeBuffer(
            seed=seed,
            observations=_stack(observations, env.observation_space),
            actions=_stack(actions, env.action_space),
            rewards=np.asarray(rewards, np.float64),
            terminations=np.asarray(terminations, bool),
            truncations=np.asarray(truncations, bool),
            infos=infos,
        )
        for seed, observations, actions, rewards, terminations, truncations, infos in episodes
    )


def _storable_spec(env: gym.Env, settings: dict[str, Any]) -> EnvSpec:
    """The environment's own spec if that is enough to rebuild it; else one that asks refrl."""
    spec = env.spec
    if spec is not None and all(each.kwargs is not None for each in spec.additional_wrappers):
        with suppress(TypeError, ValueError):
            spec.to_json()
            return spec
    return EnvSpec(
        "refrl/Recorded-v0",
        "refrl.envs:build_single",
        kwargs={"settings": settings},
        disable_env_checker=True,
    )


def _stack(values: Sequence[Any], space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _stack([value[key] for value in values], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stack([value[i] for value in values], part) for i, part in enumerate(space))
    stacked = np.asarray(values).reshape(len(values), *(space.shape or ()))
    if space.dtype is not None and space.dtype.kind != "f" and (stacked % 1).any():
        raise InputError(f"The task declares {space} but gives fractions, which Minari would drop.")
    return stacked.astype(space.dtype)
