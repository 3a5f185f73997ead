"""One job from its composed config to its last line: checks, folder, script, outcome."""

import contextlib
import copy
import multiprocessing
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from refrl.base.catalog import load_script
from refrl.base.errors import Diverged, InputError, Interrupted, RunError, say
from refrl.base.files import is_out_of_space
from refrl.base.run_folder import RunFolder, script_digest
from refrl.base.settings import budget, key_of, values_in
from refrl.base.signals import StopSignals
from refrl.launch import messages
from refrl.launch.checks import check_together, check_values
from refrl.launch.explain import explain
from refrl.launch.keys import read_keys
from refrl.launch.presets import describe_presets
from refrl.launch.resume import continued
from refrl.run.run import Run
from refrl.run.session import Session

Train = Callable[[DictConfig, Run], None]
Choices = dict[str, Any]  # by config group


@dataclass
class Job:
    train: Train
    script: Path
    config_file: Path
    working_dir: Path

    def __reduce__(self) -> tuple[Any, ...]:
        """A launcher's worker imports the script itself, instead of unpickling its classes."""
        return _reload, (self.train.__name__, self.script, self.config_file, self.working_dir)

    def __call__(self, cfg: DictConfig) -> None:
        """What Hydra calls, and the only place that reads its globals."""
        hydra = HydraConfig.get()
        choices = {g: c for g, c in hydra.runtime.choices.items() if not g.startswith("hydra/")}
        overridden = [key_of(override) for override in hydra.overrides.task]
        if status := self.run(cfg, Path(hydra.runtime.output_dir), choices, overridden):
            # `SystemExit` would end a whole sweep. Hydra keeps any other error for its end.
            raise (SystemExit if hydra.mode == RunMode.RUN else messages.Reported)(status)

    def run(self, cfg: DictConfig, path: Path, choices: Choices, overridden: list[str]) -> int:
        """The exit status. `overridden` are the keys that the user set."""
        try:
            self._run(cfg, path, choices, overridden)
        except (InputError, RunError) as error:
            return messages.report(error)
        except Exception:
            traceback.print_exc()
            return messages.FAILED
        return 0

    def _run(self, cfg: DictConfig, path: Path, choices: Choices, overridden: list[str]) -> None:
        with StopSignals() as signals, RunFolder(path) as folder:
            try:
                cfg = DictConfig(OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
            except OmegaConfBaseException as error:
                raise explain(error, self.config_file) from error
            if cfg.resume and folder.is_new:
                raise InputError(f"resume={cfg.resume} is not a run folder.")
            defaults, keys = values_in(self.config_file), read_keys(self.script.parent)
            presets = describe_presets(cfg, defaults, self.config_file, choices)
            check_values(cfg, defaults, keys.limits)
            if folder.is_new:
                check_together(cfg)
                folder.create(cfg, self.script, choices)
            else:
                cfg, presets = self._continue(cfg, folder, overridden, choices), []
                check_together(cfg)
                if folder.summary["status"] == "finished" and folder.summary["step"] >= budget(cfg):
                    say("This run has already finished.")
                    messages.print_result(folder.path, folder.summary, {})
                    return
            self._train(cfg, folder, signals, presets, keys.updates_per_frame(cfg))

    def _continue(
        self, cfg: DictConfig, folder: RunFolder, overridden: list[str], choices: Choices
    ) -> DictConfig:
        if folder.summary["algorithm"] != self.script.stem:
            raise InputError(
                f"{folder.path} holds a run of {folder.summary['script']}, another script."
            )
        cfg = continued(cfg, folder, overridden, choices)
        if script_digest(self.script) not in folder.summary["script_sha256"][-1:]:
            say(f"Warning: {self.script.name} has been edited since this run began.")
        return cfg

    def _train(
        self,
        given: DictConfig,
        folder: RunFolder,
        signals: StopSignals,
        presets: list[str],
        updates_per_frame: float,
    ) -> None:
        cfg = copy.deepcopy(given)  # the script's copy gains the device and a dataset's task

        def on_start() -> None:
            folder.record(given, self.script)
            task, path = cfg.env.name or cfg.dataset, messages.short(folder.path)
            say(f"{self.script.stem} on {task}, seed {cfg.seed}, {cfg.device}, in {path}")
            for line in presets:
                say(line)

        OmegaConf.set_struct(cfg, True)
        OmegaConf.set_struct(cfg.env, False)
        session = None
        try:
            session = Session(cfg, folder, signals, updates_per_frame, on_start)
            with session:
                with signals.interruptible():  # until `run.track`: a dataset may take long to load
                    self.train(cfg, Run(session))
                scores = session.finish()
        except BaseException as error:
            has_started = session is not None and session.has_started
            # A task's faults show in its first steps. Until a batch is whole, nothing is lost.
            if session and folder.is_new and isinstance(error, InputError) and not session.step:
                has_started = False
            raise self._record_failure(error, has_started, folder)  # noqa: B904
        messages.print_result(folder.path, folder.summary, scores)

    def _record_failure(
        self, error: BaseException, has_started: bool, folder: RunFolder
    ) -> BaseException:
        resume = messages.resume_command(self.script, folder.path)
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        status, message = "failed", f"{type(error).__name__}: {error}"
        if stopped:
            status, message = "interrupted", "stopped by a signal"
            say(f"Interrupted. To resume: {resume}")
        elif isinstance(error, Diverged):
            status, message = "diverged", str(error)
            kept = "The last good checkpoint and policy are kept."
            error = RunError(f"The run diverged: {error}. {kept}")
        elif is_out_of_space(error):
            message = f"No space left on the disk of {folder.path}."
            error = RunError(f"{message} The last checkpoint is kept. Free space, then: {resume}")
        with contextlib.suppress(OSError):
            if has_started or (folder.is_new and stopped):
                # The counters stay those of the last checkpoint, which is where a resume begins.
                folder.update(status=status, error=message)
            elif folder.is_new:
                folder.discard()
        return error


def _reload(name: str, script: Path, config_file: Path, working_dir: Path) -> Job:
    os.chdir(working_dir)
    messages.escape_unprintable()
    multiprocessing.set_start_method("spawn", force=True)  # joblib's own breaks env.workers
    return Job(getattr(load_script(script), name).__wrapped__, script, config_file, working_dir)
