"""Training from Python. It raises where a command would exit, and leaves the process as it was."""

import linecache
import multiprocessing
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from types import FrameType

import numpy as np
from omegaconf import DictConfig

from refrl.base.catalog import find_script, load_script
from refrl.base.errors import InputError, Interrupted, RunError
from refrl.base.global_rng import forked_randomness
from refrl.base.machine import keeping_torch_settings
from refrl.base.metrics import read_rows
from refrl.base.run_folder import read_summary
from refrl.base.sources import importing_afresh
from refrl.base.world import world
from refrl.launch.decorator import compose
from refrl.launch.job import Job
from refrl.run.run import Run

Folder = str | PathLike[str] | None
_RUNNING = threading.Lock()


@dataclass(frozen=True)
class Result:
    folder: Path
    score: float | None  # the final evaluation's mean return; None without one
    metrics: dict[str, np.ndarray] = field(repr=False)  # metrics.csv; NaN for an empty cell


def train(algorithm: str | PathLike[str], *overrides: str, folder: Folder = None) -> Result:
    """`refrl train ALGORITHM OVERRIDES...`, in this process."""
    with _job_of(algorithm) as job:
        cfg, path, choices, overridden = compose(job, _arguments(overrides, folder))
        job.run_or_raise(cfg, path, choices, overridden)
    summary = read_summary(path)
    rows = [
        {**cells, "step": step} for step, cells in read_rows(path / "metrics.csv", summary["step"])
    ]
    names = dict.fromkeys(["step", *(name for row in rows for name in row)])
    metrics = {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}
    return Result(path, summary["eval_return_mean"], metrics)


def start(
    algorithm: str | PathLike[str], *overrides: str, folder: Folder = None
) -> AbstractContextManager[tuple[DictConfig, Run]]:
    """The `cfg` and `run` that this algorithm's script would get, for a loop of one's own."""
    return _started(algorithm, _arguments(overrides, folder), _source_of(sys._getframe(1)))


@contextmanager
def _started(
    algorithm: str | PathLike[str], arguments: list[str], source: str
) -> Iterator[tuple[DictConfig, Run]]:
    with _job_of(algorithm) as job:
        name = f"custom_{job.script.name}"  # a report must not take it for the algorithm itself
        job = replace(job, script=job.script.with_name(name), sources={name: source.encode()})
        with job.accepted(*compose(job, arguments)) as accepted, job.training(accepted) as given:
            yield given


def _source_of(caller: FrameType) -> str:
    """What the run folder keeps as its script: a notebook's cells so far, or the calling file."""
    if isinstance(cells := caller.f_globals.get("_ih"), list):
        return "\n\n".join(reversed(dict.fromkeys(reversed(cells)))) + "\n"  # each as it last ran
    return "".join(linecache.getlines(caller.f_code.co_filename))


def _arguments(overrides: tuple[str, ...], folder: Folder) -> list[str]:
    for override in overrides:
        if (
            not isinstance(override, str)
            or override.startswith("-")
            or not {"=", "~"} & {*override}
        ):
            raise InputError(
                f'{override!r} is not an override such as "seed=1". Give each as a string of its '
                "own. For several runs, call this in a loop."
            )
    return [*overrides, *([] if folder is None else [f"hydra.run.dir={folder}"])]


@contextmanager
def _job_of(algorithm: str | PathLike[str]) -> Iterator[Job]:
    if getattr(multiprocessing.current_process(), "_inheriting", False):  # it is importing __main__
        raise InputError(
            "A worker of env.workers imports your script, and this would train in it. Put the "
            'call under `if __name__ == "__main__":`.'
        )
    script = find_script(str(algorithm))
    if not _RUNNING.acquire(blocking=False):
        raise RunError("A run is going in this process. Two would share their random numbers.")
    try:
        with forked_randomness(), keeping_torch_settings(), importing_afresh(script.parent):
            if not hasattr(main := getattr(load_script(script), "main", None), "job"):
                raise InputError(f"{algorithm} has no function `main` under @refrl.main().")
            with world.joined():
                yield replace(main.job(), in_python=True)  # type: ignore[union-attr]
    except Interrupted:
        raise KeyboardInterrupt from None
    finally:
        _RUNNING.release()
