"""The decorator that makes a training function a command."""

import functools
import hashlib
import itertools
import os
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from refrl.base.errors import InputError, import_extra
from refrl.base.settings import refuse_huge_yaml
from refrl.base.sources import read_sources
from refrl.base.world import world
from refrl.launch.config_files import PLUGINS
from refrl.launch.explain import explain
from refrl.launch.job import Choices, Job, Train, describe_launch
from refrl.launch.messages import exit_status
from refrl.launch.overrides import asks_for_sweep, quote, rewrite
from refrl.launch.sweep import sweeping

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError)


def main(config_name: str = "config") -> Callable[[Train], Callable[..., None]]:
    """`hydra.main` for `train(cfg, run)`, with checked input, a run folder, resume and exit status.

    The config is the file of that name beside the script. The decorated function reads the
    command line, or takes the same arguments as a list.
    """

    def decorate(train: Train) -> Callable[..., None]:
        script = Path(train.__code__.co_filename).resolve()
        sources = read_sources(script)

        def job() -> Job:
            return Job(train, script, script.with_name(f"{config_name}.yaml"), Path.cwd(), sources)

        @functools.wraps(train)
        def command(arguments: Sequence[str] | None = None) -> None:
            given = list(sys.argv[1:] if arguments is None else arguments)
            with world.joined():
                status = exit_status(lambda: _launch(job(), given))
            if status:
                raise SystemExit(status)

        command.job = job  # type: ignore[attr-defined]
        return command

    return decorate


def _launch_id(script: Path, arguments: list[str]) -> str:
    """Its suffix keeps apart launches in one second, and leads a requeued job back to its run."""
    suffix = secrets.token_hex(3)
    if "SLURM_JOB_ID" in os.environ:
        task = [os.getenv("SLURM_JOB_ID"), os.getenv("SLURM_PROCID"), str(script), arguments]
        suffix = hashlib.sha256(repr(task).encode()).hexdigest()[:12]
        earlier = sorted(Path("outputs", script.stem).glob(f"*_{suffix}"))
        if earlier and os.getenv("SLURM_RESTART_COUNT", "0") != "0":
            return earlier[-1].name
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{suffix}"


@contextmanager
def _configuring(job: Job, arguments: list[str]) -> Iterator[None]:
    launch_id = world.remembered("launch", _launch_id(job.script, arguments))
    OmegaConf.register_new_resolver("launch_id", lambda: launch_id, replace=True)
    for plugin in PLUGINS:
        Plugins.instance().register(plugin)
    if "hydra/sweeper=optuna" in arguments:
        Plugins.instance().register(
            import_extra("hydra_plugins._refrl", "optuna", "A search").Search
        )
    try:
        yield
    except CONFIG_ERRORS as error:
        raise explain(error, job.config_file) from error
    except BrokenPipeError:  # as in `--help | head`
        raise
    except OSError as error:  # Hydra makes the folder before the job begins
        raise InputError(f"The run cannot start: {error}") from error


def compose(job: Job, arguments: list[str]) -> tuple[DictConfig, Path, Choices, list[str]]:
    """The arguments of `job.run`, without disturbing a Hydra application that calls this."""
    name, live = job.config_file.stem, Singleton._instances
    overrides = [f"hydra.job.name={quote(job.script.stem)}", *rewrite(arguments, name)]
    kinds: tuple[type, ...] = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    theirs = {kind: live.pop(kind) for kind in kinds if kind in live}
    try:
        with (
            _configuring(job, arguments),
            hydra.initialize_config_dir(str(job.config_file.parent), version_base="1.3"),
        ):
            cfg = hydra.compose(name, overrides, return_hydra_config=True)
            HydraConfig.instance().set_config(cfg)
            path, launch = Path(cfg.hydra.run.dir).absolute(), describe_launch(cfg.hydra)
            task = OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])
            path.mkdir(parents=True, exist_ok=True)
            return DictConfig(OmegaConf.to_container(task, resolve=True)), path, *launch
    finally:
        for kind in kinds:
            live.pop(kind, None)
        live.update(theirs)


def _launch(job: Job, arguments: list[str]) -> None:
    def task(cfg: DictConfig) -> float | None:
        return job(cfg)

    if world.size > 1 and asks_for_sweep(arguments):
        raise InputError(
            "torchrun starts one run. Start each run of a sweep with its own torchrun."
        )
    name = job.config_file.stem
    flags = [argument for argument in arguments if argument in ("-m", "--multirun")]
    overrides = [argument for argument in rewrite(arguments, name) if argument not in flags]
    # Hydra wants the overrides in one piece, so other flags and their values go last.
    overrides.sort(key=lambda word: word.startswith("-") or not re.search("=|^~", word))
    argv = [str(job.script), *flags, f"hydra.job.name={quote(job.script.stem)}", *overrides]
    on_slurm = "hydra/launcher=submitit_slurm" in arguments
    for flag, folder in itertools.pairwise(arguments):
        if flag in ("--config-dir", "-cd"):  # Hydra reads these past its plugins
            for file in Path(folder).glob("*/*.yaml"):
                refuse_huge_yaml(file)
    full_error = os.environ.get("HYDRA_FULL_ERROR", "0")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises instead of exiting
    given, sys.argv = sys.argv, argv
    try:
        with (
            _configuring(job, arguments),
            sweeping(on_slurm) if asks_for_sweep(arguments) else nullcontext(),
        ):
            hydra.main(str(job.config_file.parent), name, version_base="1.3")(task)()
    finally:
        sys.argv, os.environ["HYDRA_FULL_ERROR"] = given, full_error
