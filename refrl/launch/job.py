"""One job from its composed config to its last line: checks, folder, script, outcome."""

import contextlib
import copy
import multiprocessing
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from refrl.base.catalog import ALGORITHMS, load_script
from refrl.base.errors import Diverged, InputError, Interrupted, RunError, say
from refrl.base.files import is_out_of_space
from refrl.base.run_folder import RunFolder, script_digest
from refrl.base.settings import budget, key_of, values_in
from refrl.base.signals import StopSignals
from refrl.launch.checks import check_together, check_values
from refrl.launch.explain import explain
from refrl.launch.messages import (
    FAILED,
    Reported,
    escape_unprintable,
    print_result,
    program,
    report,
    shell,
    short,
)
from refrl.launch.presets import describe_presets
from refrl.launch.resume import continued

if TYPE_CHECKING:
    from refrl.run.run import Run

Train = Callable[[DictConfig, "Run"], None]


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
        try:
            self._run(cfg)
            return
        except (InputError, RunError) as error:
            status = report(error)
        except Exception:
            traceback.print_exc()
            status = FAILED
        # `SystemExit` would end a whole sweep. Hydra keeps any other error for the sweep's end.
        raise (SystemExit if HydraConfig.get().mode == RunMode.RUN else Reported)(status)

    def _run(self, cfg: DictConfig) -> None:
        hydra = HydraConfig.get()
        choices = {g: c for g, c in hydra.runtime.choices.items() if not g.startswith("hydra/")}
        overridden = [key_of(override) for override in hydra.overrides.task]
        with StopSignals() as signals, RunFolder(Path(hydra.runtime.output_dir)) as folder:
            try:
                cfg = DictConfig(OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True))
            except OmegaConfBaseException as error:
                raise explain(error, self.config_file) from error
            if cfg.resume and folder.is_new:
                raise InputError(f"resume={cfg.resume} is not a run folder.")
            defaults = values_in(self.config_file)
            presets = describe_presets(cfg, defaults, self.config_file, choices)
            check_values(cfg, defaults)
            if folder.is_new:
                check_together(cfg)
                folder.create(cfg, self.script, choices)
            else:
                cfg, presets = self._continue(cfg, folder, overridden, choices), []
                check_together(cfg)
                if folder.summary["status"] == "finished" and folder.summary["step"] >= budget(cfg):
                    say("This run has already finished.")
                    print_result(folder, {})
                    return
            self._train(cfg, folder, signals, presets)

    def _continue(
        self, cfg: DictConfig, folder: RunFolder, overridden: list[str], choices: dict[str, Any]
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
        self, given: DictConfig, folder: RunFolder, signals: StopSignals, presets: list[str]
    ) -> None:
        from refrl.base.machine import select_device
        from refrl.run.log.backends import check_backend
        from refrl.run.run import Run

        cfg = copy.deepcopy(given)  # the script's copy gains the device and a dataset's task

        def on_start() -> None:
            folder.record(given, self.script)
            task, path = cfg.env.name or cfg.dataset, short(folder.path)
            say(f"{self.script.stem} on {task}, seed {cfg.seed}, {cfg.device}, in {path}")
            for line in presets:
                say(line)

        run = scores = None
        try:
            check_backend(cfg)
            cfg.device = str(select_device(cfg.device))
            OmegaConf.set_struct(cfg, True)
            OmegaConf.set_struct(cfg.env, False)
            run = Run(cfg, folder, signals, on_start)
            with signals.interruptible():  # until `run.track`: a dataset may take long to load
                self.train(cfg, run)
            scores = run._finish()
        except BaseException as error:
            raise self._record_failure(error, run, folder)  # noqa: B904
        finally:
            if run:
                run._close(finished=scores is not None)
        print_result(folder, scores)

    def _record_failure(
        self, error: BaseException, run: "Run | None", folder: RunFolder
    ) -> BaseException:
        resume = shell(*self._command(), f"resume={short(folder.path)}")
        has_started = run is not None and run._has_started
        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        error = run._explain(error) if run else error
        status, message = "failed", f"{type(error).__name__}: {error}"
        if stopped:
            status, message = "interrupted", "stopped by a signal"
            say(f"Interrupted. To resume: {resume}")
        elif isinstance(error, Diverged):
            status, message = "diverged", str(error)
            error = RunError(
                f"The run diverged: {error}. The last good checkpoint and policy are kept."
            )
        elif is_out_of_space(error):
            message = f"No space left on the disk of {folder.path}."
            error = RunError(
                f"{message} The last checkpoint is kept. Free some space, then: {resume}"
            )
        with contextlib.suppress(OSError):
            if has_started or (folder.is_new and stopped):
                # The counters stay those of the last checkpoint, which is where a resume begins.
                folder.update(status=status, error=message)
            elif folder.is_new:
                folder.discard()
        return error

    def _command(self) -> list[str]:
        if self.script.parent.parent == ALGORITHMS:
            return [*program("refrl"), "train", self.script.stem]
        return [*program("python"), short(self.script)]


def _reload(name: str, script: Path, config_file: Path, working_dir: Path) -> Job:
    os.chdir(working_dir)
    escape_unprintable()
    multiprocessing.set_start_method("spawn", force=True)  # joblib's own breaks env.workers
    return Job(getattr(load_script(script), name).__wrapped__, script, config_file, working_dir)
