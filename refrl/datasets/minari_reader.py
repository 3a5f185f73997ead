"""Minari datasets, read from their files.

`minari.load_dataset` would build the environment that the metadata names where the spaces are not
stored, and it decodes every episode's infos, which are not needed.
"""

import json
from collections import OrderedDict
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError, import_extra
from refrl.datasets import columns
from refrl.datasets.archives import hdf5_headers, open_hdf5, reading
from refrl.datasets.ends import settle_ends
from refrl.datasets.episodes import Episodes
from refrl.datasets.frames import Read, Reading
from refrl.datasets.source import ReferenceScores, Source, Task
from refrl.datasets.tables import arrow, as_array

METADATA = "metadata.json"
MAIN_DATA = "main_data.hdf5"
FILES = (METADATA, MAIN_DATA)
SETTINGS_KEY = "refrl_env"  # where `refrl collect` records its env settings in the metadata


def open_minari(data: Path) -> Source:
    """`data` is the folder that holds the metadata."""
    try:
        metadata = json.loads((data / METADATA).read_text(encoding="utf-8"))
        data_format = metadata.get("data_format", "hdf5")
        episodes, rows = int(metadata["total_episodes"]), int(metadata["total_steps"])
        observation_space = _stored_space(metadata.get("observation_space"))
        action_space = _stored_space(metadata.get("action_space"))
        task, scores = _task(metadata), _reference_scores(metadata)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{data / METADATA} is not Minari's metadata ({error!r}).") from error
    if data_format not in ("hdf5", "arrow", "parquet"):
        raise InputError(f"It is stored as {data_format}, not as hdf5, arrow or parquet.")
    if episodes < 1 or rows < 1:
        raise InputError("It has no episodes.")
    path = data / MAIN_DATA if data_format == "hdf5" else data
    if observation_space is None:
        with reading(path), open_hdf5(path) as file:
            headers = hdf5_headers(file["episode_0"], ["observations"])
        observation_space = columns.space_of_arrays(headers, "observations")
    read = partial(_read, path, data_format, episodes, rows)
    return Source(observation_space, read, action_space, task, scores)


def _stored_space(stored: Any) -> Any:
    if stored is None:
        return None
    if isinstance(stored, str):
        stored = json.loads(stored)
    if stored["type"] == "Dict":  # Minari would sort the keys, whatever the environment's order
        parts = stored["subspaces"].items()
        return spaces.Dict(OrderedDict((key, _stored_space(part)) for key, part in parts))
    if stored["type"] == "Tuple":
        return spaces.Tuple(map(_stored_space, stored["subspaces"]))
    serialization = import_extra("minari.serialization", "datasets", "Reading a Minari dataset")
    return serialization.deserialize_space(stored)


def _task(metadata: dict[str, Any]) -> Task | None:
    if settings := metadata.get(SETTINGS_KEY):
        return Task(
            name=str(settings["name"]),
            kwargs=dict(settings.get("kwargs") or {}),
            max_episode_steps=int(settings.get("max_episode_steps") or 0) or None,
            library=settings.get("library"),
            wrappers=list(settings.get("wrappers") or []),
            action_mask=settings.get("action_mask"),
        )
    stored = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not stored:
        return None
    spec = json.loads(stored)
    return Task(
        name=str(spec["id"]),
        kwargs={key: value for key, value in spec["kwargs"].items() if key != "render_mode"},
        max_episode_steps=int(spec.get("max_episode_steps") or 0) or None,
        wrappers=[
            {"_target_": wrapper["entry_point"].replace(":", "."), **(wrapper["kwargs"] or {})}
            for wrapper in spec.get("additional_wrappers", [])
        ],
        entry_point=spec.get("entry_point"),
    )


def _reference_scores(metadata: dict[str, Any]) -> ReferenceScores | None:
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    if low is None or high is None or not low < high:
        return None
    return ReferenceScores("minari", float(low), float(high))


def _read(
    path: Path, kind: str, count: int, rows: int, wanted: Reading, step_limit: int | None
) -> Episodes:
    observations, rewards = np.empty(0), np.empty(rows, np.float32)
    done, terminals, timeouts = (np.zeros(rows, bool) for _ in range(3))
    actions: np.ndarray | None = None
    last_observations, last_recorded, start = [], [], 0
    miscount = InputError(f"Its episodes do not add up to the {rows} steps in its metadata.")
    with reading(path), open_hdf5(path) if kind == "hdf5" else nullcontext() as file:
        for index in range(count):
            read = partial(_read_array, file) if file else _arrow_episode(path / str(index), kind)
            if not (found := _read_episode(read, f"episode_{index}", wanted)):
                continue
            episode, truncations = found
            stop = start + len(episode)
            if stop > rows:
                raise miscount
            if actions is None:
                actions = np.empty((rows, episode.actions.shape[1]), episode.actions.dtype)
                first = episode.observations
                observations = np.empty((rows, *first.shape[1:]), first.dtype)
            if episode.observations.dtype != observations.dtype:
                raise InputError(f"episode_{index} differs in its masks from those before it.")
            if actions.shape[1] != episode.actions.shape[1]:
                raise InputError(f"episode_{index}/actions differs in shape from those before it.")
            if episode.actions.dtype == np.float32:
                actions = actions.astype(np.float32, copy=False)
            observations[start:stop], actions[start:stop] = episode.observations, episode.actions
            rewards[start:stop], done[start:stop] = episode.rewards, episode.done
            terminals[start:stop][episode.done] = episode.terminated
            timeouts[start:stop] = truncations
            last_observations.append(episode.last_observations.tobytes())
            last_recorded += episode.last_recorded.tolist()
            start = stop
    if actions is None or start != rows:
        raise miscount
    last = np.frombuffer(bytearray().join(last_observations), observations.dtype)
    last = last.reshape(-1, *observations.shape[1:])
    terminated = settle_ends(terminals, timeouts, done, step_limit, "the dataset")[0]
    ends = terminated[done], last, np.array(last_recorded)
    return Episodes(observations, actions, rewards, done, *ends, as_flagged=terminals[done])


def _read_episode(read: Read, name: str, wanted: Reading) -> Any:
    """One stored episode, cut wherever a flag is set before its end; and its time-outs."""
    rewards = read(f"{name}/rewards")
    if not (steps := len(rewards)):
        return None
    actions, terminations = read(f"{name}/actions"), read(f"{name}/terminations")
    truncations = read(f"{name}/truncations")
    observations = wanted.frames(read, f"{name}/observations")
    apart = f"{name}/infos/{wanted.mask}"
    apart_is_there = wanted.mask is not None and _has(read, apart)
    observations = wanted.with_masks(
        observations, read, f"{name}/observations", apart if apart_is_there else None
    )
    lengths = [len(observations), len(actions), len(terminations), len(truncations)]
    # Some published episodes lack their last observation.
    if lengths[0] not in (steps, steps + 1) or set(lengths[1:]) != {steps}:
        raise InputError(
            f"The arrays of {name} differ in length: {steps} rewards, "
            "{} observations, {} actions, {} terminations, {} truncations.".format(*lengths)
        )
    terminations = columns.flags(terminations, f"{name}/terminations")
    truncations = columns.flags(truncations, f"{name}/truncations")
    done = terminations | truncations
    done[-1] = True
    following = np.flatnonzero(done) + 1
    episode = Episodes(
        observations=observations[:steps],
        actions=columns.action_rows(actions, f"{name}/actions"),
        rewards=columns.one_per_row(columns.finite(rewards, f"{name}/rewards"), f"{name}/rewards"),
        done=done,
        terminated=terminations[done],
        last_observations=observations[np.minimum(following, len(observations) - 1)],
        last_recorded=following < len(observations),
    )
    return episode, truncations


def _has(read: Read, key: str) -> bool:
    try:
        read(key)
    except (InputError, KeyError):
        return False
    return True


def _arrow_episode(folder: Path, kind: str) -> Read:
    """One table, with a row for each observation: the other columns are padded at their end."""
    files = sorted(map(str, folder.glob(f"*.{kind}")))
    table = arrow("dataset").dataset(files, format=kind).to_table(use_threads=False)
    steps = json.loads((folder / METADATA).read_bytes()).get("total_steps", len(table) - 1)

    def read(key: str) -> np.ndarray:
        _, field, *parts = key.split("/")
        column = table[field].combine_chunks()
        for part in parts:
            column = column.field(part.removeprefix("_index_"))
        return as_array(column)[: None if field in ("observations", "infos") else steps]

    return read


def _read_array(file: Any, key: str) -> np.ndarray:
    """Through h5py's low-level calls, which take a fraction of the time for a small array."""
    from h5py import h5d, h5s

    try:
        stored = h5d.open(file.id, key.encode())
    except KeyError as error:
        raise InputError(f"It has no array named {key}.") from error
    values = np.empty(stored.shape or (1,), stored.dtype)
    stored.read(h5s.ALL, h5s.ALL, values)
    return values
