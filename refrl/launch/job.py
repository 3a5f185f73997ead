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
from refrl.base.errors import Diverged, InputError, Interrupted, RunError, no_exit, say
from refrl.base.files import damage_in, is_out_of_memory, is_out_of_space
from refrl.base.run_folder import RunFolder, is_as_recorded
from refrl.base.settings import budget, key_of, values_in
from refrl.base.signals import StopSignals
from refrl.base.sources import Files, read_sources, with_modules
from refrl.base.watchdog import watching
from refrl.envs.wrappers import named_modules
from refrl.launch import messages
from refrl.launch.checks import check_together, check_values, mention_slips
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
    sources: Files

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
            if (asked := cfg.resume) and folder.is_new:
                raise InputError(f"resume={cfg.resume} is not a run folder.")
            defaults, keys = values_in(self.config_file), read_keys(self.script.parent)
            presets = describe_presets(cfg, defaults, self.config_file, choices)
            check_values(cfg, defaults, keys.limits)
            mention_slips(cfg, defaults)
            if folder.is_new:
                check_together(cfg)
                folder.create(cfg, self.script, self._code(cfg), choices)
            else:
                cfg, presets = self._continue(cfg, folder, overridden, choices), []
                check_together(cfg)
                done = folder.summary["status"] == "finished" and folder.summary["step"] >= budget(
                    cfg
                )
                policy = path / "policy.pt2"
                export_again = asked and (damage_in(policy) or not is_as_recorded(policy))
                if done and not export_again:
                    say("This run has already finished. `refrl eval` scores it again.")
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
        for name in folder.edited_files(self._code(cfg)):
            say(f"Warning: {name} has been edited since this run began.")
        return cfg

    def _code(self, cfg: DictConfig) -> Files:
        """The script and its imports, and the task's own files."""
        modules = named_modules(cfg.env)
        return with_modules(
            with_modules(self.sources, modules, self.script.parent), modules, Path.cwd()
        )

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
            folder.record(given, self._code(given))
            task, path = cfg.env.name or cfg.dataset, messages.short(folder.path)
            say(f"{self.script.stem} on {task}, seed {cfg.seed}, {cfg.device}, in {path}")
            for line in presets:
                say(line)

        def give_up(cause: str) -> None:
            folder.update(status="interrupted", error=cause)
            say(f"Interrupted. To resume: {messages.resume_command(self.script, folder.path)}")

        OmegaConf.set_struct(cfg, True)
        OmegaConf.set_struct(cfg.env, False)
        session = None
        try:
            session = Session(cfg, folder, signals, updates_per_frame, on_start)
            with watching(signals, give_up), no_exit(), session:
                with signals.interruptible():  # until `run.track`: a dataset may take long to load
                    self.train(cfg, Run(session))
                scores = session.finish()
        except BaseException as error:
            has_started = session is not None and session.has_started
            # A task's faults show in its first steps. Until a batch is whole, nothing is lost.
            is_refusal = isinstance(error, InputError) or is_out_of_memory(error)
            if session and folder.is_new and is_refusal and not session.step:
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


def _reload(name: str, script: Path, config_file: Path, working_dir: Path) -> Job:
    os.chdir(working_dir)
    messages.escape_unprintable()
    multiprocessing.set_start_method("spawn", force=True)  # joblib's own breaks env.workers
    train = getattr(load_script(script), name).__wrapped__
    return Job(train, script, config_file, working_dir, read_sources(script))
