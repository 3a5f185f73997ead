"""The scores that others report for the same algorithm, task and budget."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from refrl.datasets.d4rl_scale import REFERENCE_SCORES
from refrl.tools.report.groups import split, unversioned
from refrl.tools.report.runs import SavedRun

# In the order in which they are shown.
ORIGINS = (
    "the paper",
    "the authors' code",
    "another paper's implementation",
    "another implementation",
)


@dataclass(frozen=True)
class Published:
    """A published score, as a raw return."""

    mean: float
    std: float | None
    seeds: int | None
    task: str
    metric: str
    origin: str
    source: str

    @property
    def caption(self) -> str:
        return f"{self.origin}, {self.task}: {self.metric}"


def published_scores(run: SavedRun) -> list[Published]:
    """The scores to set beside a run's, the most authoritative first."""
    # No figure in the table is for a warm start, or for training offline and then online.
    if run.settings.get("init_from") or (run.dataset and run.frames):
        return []
    algorithm = run.preset if run.preset in ("bc", "droq") else run.algorithm
    task = _d4rl_name(run.dataset) if run.dataset else unversioned(run.env)
    rows = [
        row
        for row in _table().get((algorithm, task), [])
        if row["steps"] in ("", str(run.budget)) and bool(row["dataset"]) == bool(run.dataset)
    ]
    rows.sort(
        key=lambda row: (ORIGINS.index(row["origin"]), row["env"] != run.env, row["seeds"] == "1")
    )
    return [_as_return(row) for row in rows]


def _d4rl_name(dataset: str) -> str:
    """D4RL's data comes as files. A Minari id names other data, however alike it sounds."""
    path = PurePath(dataset)
    return path.stem.lower().replace("_", "-") if path.suffix in (".hdf5", ".h5") else ""


@cache
def _table() -> dict[tuple[str, str], list[dict[str, str]]]:
    text = files("refrl.tools.report").joinpath("published_scores.csv").read_text(encoding="utf-8")
    return split(
        csv.DictReader(text.splitlines()),
        lambda row: (_script_stem(row["algorithm"]), row["dataset"] or unversioned(row["env"])),
    )


def _script_stem(algorithm: str) -> str:
    return re.sub(r"\W", "_", algorithm.partition(" (")[0].lower())


def _as_return(row: dict[str, str]) -> Published:
    metric, task = row["metric"], row["env"]
    offset, scale = 0.0, 1.0
    if row["dataset"]:
        offset, expert = REFERENCE_SCORES[row["dataset"].partition("-")[0]]
        scale = (expert - offset) / 100
        metric, task = f"{metric} of {row['mean']}, as a return", f"D4RL {row['dataset']}"
    elif task == unversioned(task):
        task += " (no version)"
    return Published(
        mean=offset + scale * float(row["mean"]),
        std=scale * float(row["std"]) if row["std"] else None,
        seeds=int(row["seeds"]) if row["seeds"] else None,
        task=task,
        metric=metric if row["steps"] else f"{metric}; budget not stated",
        origin=row["origin"],
        source=row["source"],
    )
