"""One job from its composed config to its last line: checks, folder, script, outcome."""

import contextlib
import copy
import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from refrl.base.catalog import load_script
from refrl.base.errors import Diverged, Finished, InputError, Interrupted, RunError, no_exit, say
from refrl.base.files import damage_in, is_out_of_memory, is_out_of_space
from refrl.base.run_folder import BEST_POLICY, Borrowed, RunFolder, is_as_recorded, read_summary
from refrl.base.settings import budget, key_of, values_in
from refrl.base.signals import StopSignals
from refrl.base.sources import Files, read_sources, with_modules
from refrl.base.watchdog import watching
from refrl.base.world import world
from refrl.envs.wrappers import named_modules
from refrl.launch import messages
from refrl.launch.checks import check_together, check_values, mention_slips
from refrl.launch.explain import explain
from refrl.launch.keys import Keys, read_keys
from refrl.launch.presets import describe_presets
from refrl.launch.resume import continued
from refrl.launch.shares import refuse_differences, shares_of, take_share
from refrl.run.run import Run
from refrl.run.session import Session

Train = Callable[[DictConfig, Run], None]
Choices = dict[str, Any]  # by config group


@dataclass
class Accepted:
    """A checked config, and its locked folder."""

    cfg: DictConfig
    folder: RunFolder
    signals: StopSignals
    presets: list[str]
    updates_per_frame: float
    is_done: bool


def describe_launch(hydra: Any) -> tuple[Choices, list[str]]:
    """The chosen config groups, and the keys that the user set."""
    choices = {g: c for g, c in hydra.runtime.choices.items() if not g.startswith("hydra/")}
    return choices, [key_of(override) for override in hydra.overrides.task]


@dataclass
class Job:
    train: Train
    script: Path
    config_file: Path
    working_dir: Path
    sources: Files
    in_python: bool = False  # whether the process is the user's, and must outlive the run

    def __reduce__(self) -> tuple[Any, ...]:
        """A launcher's worker imports the script itself, instead of unpickling its classes."""
        return _reload, (self.train.__name__, self.script, self.config_file, self.working_dir)

    def __call__(self, cfg: DictConfig) -> float | None:
        """What Hydra calls. Its sweepers are given the score."""
        hydra = HydraConfig.get()
        path, summary = Path(hydra.runtime.output_dir), {}
        status = self.run(cfg, path, *describe_launch(hydra))
        if status and hydra.mode == RunMode.RUN:
            raise SystemExit(status)
        if status != messages.BAD_INPUT:
            with contextlib.suppress(InputError):  # a run that never started has none
                summary = read_summary(path)
        if status:  # `SystemExit` would end a whole sweep. Hydra keeps any other error for its end.
            raise messages.Reported(status, summary.get("status"))
        return summary.get("eval_return_mean")

    def run(self, cfg: DictConfig, path: Path, choices: Choices, overridden: list[str]) -> int:
        """The exit status. `overridden` are the keys that the user set."""
        try:
            self.run_or_raise(cfg, path, choices, overridden)
        except (InputError, RunError) as error:
            return messages.report(error)
        except Exception as error:
            world.first_cause(error)
            traceback.print_exc()
            return messages.FAILED
        return 0

    def run_or_raise(
        self, cfg: DictConfig, path: Path, choices: Choices, overridden: list[str]
    ) -> None:
        with self.accepted(cfg, path, choices, overridden) as accepted:
            if accepted.is_done:
                messages.print_result(path, accepted.folder.summary, {})
            else:
                self._train(accepted)

    def _train(self, accepted: Accepted) -> None:
        with self.training(accepted) as (cfg, run):
            self.train(cfg, run)

    @contextlib.contextmanager
    def accepted(
        self, cfg: DictConfig, path: Path, choices: Choices, overridden: list[str]
    ) -> Iterator[Accepted]:
        with StopSignals() as signals, RunFolder(path) if world.leads else nullcontext() as folder:
            try:
                cfg = DictConfig(OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
            except OmegaConfBaseException as error:
                raise explain(error, self.config_file) from error
            if world.size > 1:
                refuse_differences(cfg, self.sources[self.script.name])
            keys, presets, is_done = read_keys(self.script.parent), list[str](), False
            if folder:
                cfg, presets, is_done = self._accept(cfg, folder, keys, choices, overridden)
            values, summary, is_done = world.share(
                (OmegaConf.to_container(cfg), folder.summary if folder else {}, is_done)
            )
            if not folder:
                cfg, folder = DictConfig(values), Borrowed(path, summary)
            yield Accepted(cfg, folder, signals, presets, keys.updates_per_frame(cfg), is_done)

    def _accept(
        self,
        cfg: DictConfig,
        folder: RunFolder,
        keys: Keys,
        choices: Choices,
        overridden: list[str],
    ) -> tuple[DictConfig, list[str], bool]:
        """The config to run, what its presets changed, and whether it has already run."""
        if (asked := cfg.resume) and folder.is_new:
            raise InputError(f"resume={cfg.resume} is not a run folder.")
        defaults = values_in(self.config_file)
        presets = describe_presets(cfg, defaults, self.config_file, choices)
        check_values(cfg, defaults, keys.limits)
        mention_slips(cfg, defaults)
        if folder.is_new:
            check_together(cfg)
            shares_of(cfg)
            folder.create(cfg, self.script, self._code(cfg), choices)
            return cfg, presets, False
        cfg = self._continue(cfg, folder, overridden, choices)
        check_together(cfg)
        if _has_finished(folder.summary, cfg) and not (asked and _lacks_a_policy(folder)):
            say("This run has already finished. `refrl eval` scores it again.")
            return cfg, [], True
        if (width := folder.summary.get("processes", 1)) != world.size:
            raise InputError(
                f"{folder.path} ran as {width} process{'es' * (width > 1)}, not {world.size}, and "
                "each has its own environments, replay and random numbers. Resume it under "
                f"`torchrun --nproc-per-node {width}`, or start a new run from its weights with "
                f"init_from={folder.path}"
            )
        return cfg, [], False

    def _continue(
        self, cfg: DictConfig, folder: RunFolder, overridden: list[str], choices: Choices
    ) -> DictConfig:
        if folder.summary["algorithm"] != self.script.stem:
            raise InputError(
                f"{folder.path} holds a run of {folder.summary['script']}, another script."
            )
        cfg = continued(cfg, folder, overridden, choices)
        for name in folder.edited_files(self._code(cfg)):
            say(f"Warning: {name} has been edited since this run began.")
        return cfg

    def _code(self, cfg: DictConfig) -> Files:
        """The script and its imports, and the task's own files."""
        modules = named_modules(cfg.env)
        return with_modules(
            with_modules(self.sources, modules, self.script.parent), modules, Path.cwd()
        )

    @contextlib.contextmanager
    def training(self, accepted: Accepted) -> Iterator[tuple[DictConfig, Run]]:
        given, folder, signals = accepted.cfg, accepted.folder, accepted.signals
        cfg = copy.deepcopy(given)  # the script's copy gains the device and a dataset's task
        take_share(cfg)

        def on_start() -> None:
            folder.record(given, self._code(given))
            task, path = cfg.env.name or cfg.dataset, messages.short(folder.path)
            place = cfg.device if world.size == 1 else f"{world.size} processes on {cfg.device}"
            say(f"{self.script.stem} on {task}, seed {cfg.seed}, {place}, in {path}")
            for line in accepted.presets:
                say(line)

        def give_up(cause: str) -> None:
            folder.update(status="interrupted", error=cause)
            say(f"Interrupted. To resume: {self._how_to_resume(folder)}")

        OmegaConf.set_struct(cfg, True)
        OmegaConf.set_struct(cfg.env, False)
        session = None
        try:
            session = Session(cfg, folder, signals, accepted.updates_per_frame, on_start)
            with watching(signals, None if self.in_python else give_up), no_exit(), session:
                # Interruptible until `run.track`: a dataset may take long to load.
                with contextlib.suppress(Finished), signals.interruptible():
                    yield cfg, Run(session)
                scores = session.finish()
        except BaseException as ours:
            error = world.first_cause(ours)
            has_started = session is not None and session.has_started
            # A task's faults show in its first steps. Until a batch is whole, nothing is lost.
            is_refusal = isinstance(error, InputError) or is_out_of_memory(error)
            if session and folder.is_new and is_refusal and not session.step:
                has_started = False
            raise self._record_failure(error, has_started, folder)  # noqa: B904
        messages.print_result(folder.path, folder.summary, scores)

    def _how_to_resume(self, folder: RunFolder) -> str:
        path = messages.short(folder.path)
        if self.in_python:
            return f"repeat the call with folder={path!r}"
        return messages.train_command(self.script, f"resume={path}")

    def _record_failure(
        self, error: BaseException, has_started: bool, folder: RunFolder
    ) -> BaseException:
        resume = self._how_to_resume(folder)
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        status, message = "failed", f"{type(error).__name__}: {error}"
        if stopped:
            status, message = "interrupted", "stopped by a signal"
            say(f"Interrupted. To resume: {resume}")
        elif isinstance(error, Diverged):
            status, message = "diverged", str(error)
            kept = "The last good checkpoint and policy are kept."
            error = Diverged(f"The run diverged: {error}. {kept}")
        elif is_out_of_space(error):
            message = f"No space left on the disk of {folder.path}."
            error = RunError(f"{message} The last checkpoint is kept. Free space, then: {resume}")
        elif is_out_of_memory(error) and not isinstance(error, RunError):
            error = (InputError if folder.is_new and not has_started else RunError)(
                f"Memory ran out ({error!s:.200}). Lower network.hidden_sizes, optim.batch_size, "
                "collector.frames_per_batch, env.num_envs, env.frame_stack or replay_buffer.size."
            )
        with contextlib.suppress(OSError):
            if has_started or (folder.is_new and stopped):
                # The counters stay those of the last checkpoint, which is where a resume begins.
                folder.update(status=status, error=message)
            elif folder.is_new:
                folder.discard()
        return error


def _has_finished(summary: dict[str, Any], cfg: DictConfig) -> bool:
    reached, goal = summary.get("stopping_return"), cfg.eval.get("stop_at")
    has_stopped = reached is not None and goal is not None and reached >= goal
    return summary["status"] == "finished" and (has_stopped or summary["step"] >= budget(cfg))


def _lacks_a_policy(folder: RunFolder) -> bool:
    has_best = folder.summary.get("best_step") is not None
    files = [folder.path / name for name in ("policy.pt2", BEST_POLICY)[: 1 + has_best]]
    return any(damage_in(file) or not is_as_recorded(file) for file in files)


def _reload(name: str, script: Path, config_file: Path, working_dir: Path) -> Job:
    os.chdir(working_dir)
    messages.escape_unprintable()
    multiprocessing.set_start_method("spawn", force=True)  # joblib's own breaks env.workers
    train = getattr(load_script(script), name).__wrapped__
    return Job(train, script, config_file, working_dir, read_sources(script))
