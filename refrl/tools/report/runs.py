"""Finding run folders and reading what they say about themselves."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from refrl.base.errors import InputError
from refrl.base.run_folder import FORMAT
from refrl.base.settings import INCIDENTAL
from refrl.launch.overrides import NO_CHOICE

UNREADABLE = "unreadable"

# libyaml reads a config ten times faster, but not every PyYAML is built with it.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class SavedRun:
    """A run folder's summary and config. What the folder does not say is empty or None."""

    folder: Path
    status: str
    algorithm: str = ""
    preset: str = ""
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
    scripts: tuple[str, ...] = ()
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
    return list(runs.values())


def _walk(top: Path) -> Iterator[SavedRun]:
    visited = set()
    closed: list[OSError] = []
    for folder, children, files in os.walk(top, onerror=closed.append, followlinks=True):
        real = os.path.realpath(folder)
        children.sort()
        if real in visited:
            children.clear()
        elif "summary.json" in files:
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
        summary = _read_summary(folder / "summary.json")
    except (OSError, ValueError) as error:
        return SavedRun(folder, UNREADABLE, problem=f"summary.json: {_cause(error)}")
    problems = [_text(summary.get("error"))]
    try:
        settings = _read_settings(folder / "config.yaml")
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        settings = {}
        problems.append(f"config.yaml: {_cause(error)}")
    choices = summary.get("choices")
    preset = _text(choices.get("preset")) if isinstance(choices, dict) else ""
    digests = summary.get("script_sha256")
    return SavedRun(
        folder=folder,
        status=summary["status"],
        algorithm=_text(summary.get("algorithm")) or "unknown",
        preset="" if preset == NO_CHOICE else preset,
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
        scripts=tuple(map(str, digests)) if isinstance(digests, list) else (),
        settings=settings,
        problem="; ".join(filter(None, problems)),
    )


def _read_summary(path: Path) -> dict[str, Any]:
    summary = json.loads(path.read_bytes())
    if not isinstance(summary, dict) or not isinstance(summary.get("format"), int):
        raise ValueError("not written by refrl")
    if summary["format"] > FORMAT:
        raise ValueError(f"written by a newer refrl (format {summary['format']})")
    if not isinstance(summary.get("status"), str):
        raise ValueError("it has no status")
    return summary


def _read_settings(path: Path) -> dict[str, Any]:
    config = yaml.load(path.read_bytes(), _Loader)
    if not isinstance(config, dict):
        raise ValueError("it holds no settings")
    return dict(_flatten(config, ""))


def _flatten(config: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        key = f"{prefix}{name}"
        if key == "seed" or key in INCIDENTAL:
            continue
        if isinstance(value, dict):
            yield from _flatten(value, f"{key}.")
        elif isinstance(value, float) and value.is_integer():  # 1e6 is the same setting as 1000000
            yield key, int(value)
        else:
            yield key, value


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or " ".join(str(error).split())


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _finite(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _whole(value: Any) -> int | None:
    return None if _finite(value) is None else int(value)
