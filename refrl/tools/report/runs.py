"""Finding run folders and reading what they say about themselves."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from refrl.base.errors import InputError
from refrl.base.run_folder import code_versions, config_file, copy_of, read_summary
from refrl.base.settings import INCIDENTAL, as_whole, flat, matches, read_yaml
from refrl.base.sources import digest, meaning
from refrl.launch.overrides import NO_CHOICE

UNREADABLE = "unreadable"
# Runs of format 1 lack these, which is the same as null or empty.
ADDED = (
    "env.image_max",
    "data.columns",
    "eval.stop_at",
    "env.info_keys",
    "env.action_mask",
    "env.batched",
)


@dataclass(frozen=True)
class SavedRun:
    """A run folder's summary and config. What the folder does not say is empty or None."""

    folder: Path
    status: str
    algorithm: str = ""
    preset: str = ""
    label: str = ""
    env: str = ""
    dataset: str = ""
    seed: int | None = None
    step: int | None = None
    score: float | None = None
    score_std: float | None = None
    eval_episodes: int | None = None
    seconds: float | None = None
    hardware: str = ""
    commit: str = ""
    versions: Sequence[dict[str, str]] = ()  # as `code_versions` gives them
    scripts: tuple[str, ...] = ()  # a digest for each version that does something else
    settings: dict[str, Any] = field(default_factory=dict)
    problem: str = ""

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def counted(self) -> bool:
        return self.finished and self.score is not None

    @property
    def outcome(self) -> str:
        return "unscored" if self.finished and not self.counted else self.status

    @property
    def frames(self) -> int:
        """The budget in frames."""
        return _whole(self.settings.get("collector.total_frames")) or 0

    @property
    def budget(self) -> int | None:
        offline = _whole(self.settings.get("optim.gradient_steps")) if self.dataset else 0
        return self.frames + (offline or 0) or None


def find_runs(folders: Sequence[Path]) -> list[SavedRun]:
    """Every run at or below the folders, once each. Each folder must hold at least one."""
    if not folders:
        raise InputError("Name at least one folder that holds runs.")
    runs: dict[Path, SavedRun] = {}
    for folder in folders:
        folder = folder.expanduser()
        if not os.path.isdir(folder):
            raise InputError(f"{folder} is not a folder. Name a run folder, or one above it.")
        found = list(_walk(folder))
        if not found:
            raise InputError(f"No runs in {folder}: there is no summary.json at or below it.")
        for run in found:
            runs.setdefault(run.folder.resolve(), run)
    return _with_scripts(list(runs.values()))


def _with_scripts(runs: list[SavedRun]) -> list[SavedRun]:
    """Code counts by what it does, if any of the runs still has a true copy of it."""
    meanings: dict[str, str] = {}
    for run in runs:
        for number, version in enumerate(run.versions):
            for name, recorded in version.items():
                copy = run.folder / copy_of(name, number)
                with contextlib.suppress(OSError, ValueError):
                    wanted = recorded not in meanings and copy.is_file()
                    if wanted and digest(source := copy.read_bytes()) == recorded:
                        meanings[recorded] = meaning(source)

    def identity(version: dict[str, str]) -> str:
        files = [meanings.get(recorded, recorded) for _, recorded in sorted(version.items())]
        return files[0] if len(files) == 1 else digest("".join(files).encode())

    distinct = (itertools.groupby(map(identity, run.versions)) for run in runs)
    return [
        replace(run, scripts=tuple(script for script, _ in scripts))
        for run, scripts in zip(runs, distinct, strict=True)
    ]


def _walk(top: Path) -> Iterator[SavedRun]:
    visited = set()
    closed: list[OSError] = []
    for folder, children, files in os.walk(top, onerror=closed.append, followlinks=True):
        real = os.path.realpath(folder)
        children.sort()
        if real in visited:
            children.clear()
        elif "summary.json" in files or {"policy.json", "config.yaml"} <= set(files):
            run = _read_run(Path(folder))
            yield run
            # Another program's summary.json must not hide the runs below it.
            if run.status != UNREADABLE or "config.yaml" in files:
                children.clear()
        visited.add(real)
    for error in closed:
        yield SavedRun(Path(error.filename), UNREADABLE, problem=str(error.strerror))


def _read_run(folder: Path) -> SavedRun:
    try:
        summary = read_summary(folder)
    except InputError as error:
        return SavedRun(folder, UNREADABLE, problem=_cause(error, folder))
    problems = [_text(summary.get("error"))]
    try:
        settings, label = _read_settings(folder)
    except (InputError, RecursionError, TypeError, ValueError) as error:
        settings, label, problems = {}, "", [*problems, _cause(error, folder)]
    choices = summary.get("choices")
    preset = _text(choices.get("preset")) if isinstance(choices, dict) else ""
    versions = []
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        versions = [{k: str(v) for k, v in each.items()} for each in code_versions(summary)]
    return SavedRun(
        folder=folder,
        status=_text(summary.get("status")) or UNREADABLE,
        algorithm=_text(summary.get("algorithm")) or "unknown",
        preset="" if preset == NO_CHOICE else preset,
        label=label,
        env=_text(summary.get("env", settings.get("env.name"))),
        dataset=_text(summary.get("dataset", settings.get("dataset"))),
        seed=_whole(summary.get("seed")),
        step=_whole(summary.get("step")),
        score=_finite(summary.get("eval_return_mean")),
        score_std=_finite(summary.get("eval_return_std")),
        eval_episodes=_whole(summary.get("eval_episodes")),
        seconds=_finite(summary.get("seconds")),
        hardware=_text(summary.get("hardware")),
        commit=_text(summary.get("commit")),
        versions=versions,
        settings=settings,
        problem="; ".join(filter(None, problems)),
    )


def _read_settings(folder: Path) -> tuple[dict[str, Any], str]:
    """Those that make an experiment, and its label. 1e6 is the same setting as 1000000."""
    values, incidental = flat(read_yaml(config_file(folder))), ("seed", *INCIDENTAL)
    unset = {k for k, v in values.items() if (v in (None, []) or v is False) and matches(k, ADDED)}
    values = {k: v for k, v in values.items() if k not in unset}
    kept = {k: as_whole(v) for k, v in values.items() if v != {} and not matches(k, incidental)}
    return kept, _text(values.get("logger.label")).strip()


def _cause(error: Exception, folder: Path) -> str:
    return str(error).removeprefix(f"{folder}{os.sep}")


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _finite(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _whole(value: Any) -> int | None:
    return None if _finite(value) is None else int(value)
