"""A run as a training script sees it: counters, and the calls that log, evaluate and save."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import nn

from refrl.accelerate.choice import choose_products, should_compile
from refrl.accelerate.function import Accelerator
from refrl.base.errors import Diverged, InputError, Interrupted, RunError, say
from refrl.base.global_rng import GlobalRandomness, seed_globals
from refrl.base.machine import cpu_name, keep_freed_memory
from refrl.base.run_folder import RunFolder
from refrl.base.settings import budget
from refrl.base.signals import StopSignals
from refrl.envs.env import Env
from refrl.policy.export import PolicyFile
from refrl.run.checkpoint import Checkpoints
from refrl.run.evaluation import Diagnose, Scorer
from refrl.run.log.log import Journal
from refrl.run.parts import Tracked


class Run:
    """`refrl.main` makes one and passes it to the script.

    `step` counts frames and offline updates; `frames` and `updates` count each kind alone.
    """

    def __init__(
        self, cfg: DictConfig, folder: RunFolder, signals: StopSignals, on_start: Callable[[], None]
    ) -> None:
        self.device, self.folder = torch.device(cfg.device), folder.path
        self.step = self.frames = self.updates = 0
        self._cfg, self._folder, self._signals, self._on_start = cfg, folder, signals, on_start
        self._budget, self._warm_up = budget(cfg), cfg.collector.get("init_random_frames", 0)
        self._intervals = {name: cfg[name].interval for name in ("eval", "logger", "checkpoint")}
        self._done_at = dict.fromkeys(self._intervals, 0)
        self._checkpoints, self._saves = Checkpoints(folder.path), 0
        self._resumed = self._checkpoints.load()
        if self._resumed is None and folder.summary["step"]:
            raise InputError(f"{self._checkpoints.folder} is empty, so the run cannot go on.")
        self._journal, self._tracked = Journal(cfg, folder), Tracked()
        self._cleanup = contextlib.ExitStack()
        self._has_started = False

        earlier = self._resumed["accelerator"] if self._resumed else {}
        self._accelerator = Accelerator(
            compile=should_compile(cfg, earlier.get("compile")),
            products=choose_products(cfg, earlier),
            on_gpu=self.device.type == "cuda",
            interruptible=signals.interruptible,
        )
        torch.set_num_threads(cfg.threads)
        keep_freed_memory()
        seed_globals(cfg.seed, "initialisation")

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, for schedules."""
        return min(self.step / self._budget, 1.0)

    def accelerate(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` as one compiled graph, or as it is if that could differ or would not pay."""
        return self._accelerator(function)

    def track(
        self, env: Env, policy: nn.Module, diagnose: Diagnose | None = None, **parts: Any
    ) -> None:
        """Name all that has state, once, just before the loop. A resumed run is restored here.

        `policy` maps observations to deterministic actions; it is evaluated and exported.
        `diagnose` maps held-out transitions to figures, for training without a simulator.
        """
        if self._has_started:
            raise RunError("run.track() is called once, with all the parts.")
        cfg, self._env = self._cfg, env
        self._signals.at_once = False
        self._cleanup.callback(env.close)
        self._tracked.add(parts)
        if not self._tracked.covers(policy):
            self._tracked.add({"policy": policy})
        self._scorer = Scorer(cfg, env, policy, diagnose, self.folder)
        self._cleanup.callback(self._scorer.close)
        self._scorer.accelerate(self._accelerator)
        self._policy_file = PolicyFile(policy, env.spaces, env.settings, self.folder)
        seed_globals(cfg.seed, "training")
        resumed, self._resumed = self._resumed, None
        if resumed:
            self._restore(resumed)
        elif cfg.init_from:
            self._initialize_from(Path(cfg.init_from).expanduser())

        self._on_start()
        self._has_started = True
        hardware = (
            torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else cpu_name()
        )
        data = float(env.dataset.episode_returns.mean()) if env.dataset else None
        self._report("running", env=env.name, dataset_return=data, hardware=hardware, **_scores({}))
        self._journal.open(self.step, self.frames, self.updates)
        if not resumed:
            self._save()
        self._folder.update(started=time.time())
        self._attend()

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Numbers or tensors, averaged into the next row. A non-finite loss ends the run."""
        self._journal.averages.add(metrics, self.step)

    def log_update(self, metrics: Mapping[str, Any]) -> None:
        """`log`, and count one update."""
        self.updates += 1
        self._journal.averages.add(metrics, self.step)

    def advance(self, steps: TensorDict | None = None) -> None:
        """End an iteration: over a collected batch, or else over one offline update."""
        if not self._has_started:
            raise RunError("Call run.track() before the loop.")
        frames = 0 if steps is None else steps.numel()
        self.frames += frames
        if self._accelerator.compile and self.frames <= self._warm_up < self.frames + frames:
            self._signals.save = True  # the update compiles next, and cannot be saved halfway
        self.step += frames or 1
        self._journal.advance(self.step, self._env.finished)
        self._env.finished.clear()
        self._attend()

    def _is_due(self, name: str) -> bool:
        interval = self._intervals[name]
        return interval > 0 and self.step // interval > self._done_at[name] // interval

    def _attend(self) -> None:
        """Whatever is due now. All state is consistent here, so this is where a run can stop."""
        if self.step >= self._budget:
            return
        row = {}
        if self._is_due("eval"):
            row = self._stoppable(lambda: self._scorer.interim(self.step))
            self._done_at["eval"] = self.step
        if self._is_due("logger"):
            row = self._journal.training_row(self.frames, self.updates) | row
            self._done_at["logger"] = self.step
        if row:
            self._journal.write(self.step, row)
        stop = self._signals.stop is not None
        if stop or self._signals.save or self._is_due("checkpoint"):
            self._save()
        if stop:
            raise Interrupted

    def _stoppable(self, evaluate: Callable[[], dict[str, float]]) -> dict[str, float]:
        self._tracked.check_finite(self.step)
        try:
            with self._signals.interruptible():
                return evaluate()
        except Interrupted:  # the evaluation is still due after the resume
            self._save()
            raise

    def _save(self, *, last: bool = False) -> None:
        self._tracked.check_finite(self.step)
        self._tracked.check_complete()
        self._done_at["checkpoint"], self._signals.save = self.step, False
        accelerator, products = self._accelerator, self._accelerator.products
        choices = {"compile": accelerator.compile, "onednn": products.onednn, "own": products.own}
        state = {
            "counters": (self.step, self.frames, self.updates, self._done_at),
            "accelerator": choices,
            "journal": self._journal.state_dict(),
            "parts": self._tracked.state_dict(),
            "randomness": GlobalRandomness().state_dict(),
        }
        self._checkpoints.save(self.step, state, self._cfg.checkpoint.keep)
        self._policy_file.save(retrace=last)
        self._report("running")
        self._saves += 1
        if self._saves.bit_count() == 1:  # ever more rarely: a trace takes up to a second
            accelerator.recheck()

    def _restore(self, state: dict[str, Any]) -> None:
        self.step, self.frames, self.updates, self._done_at = state["counters"]
        say(f"Resuming at step {self.step:,} of {self._budget:,}.")
        self._journal.load_state_dict(state["journal"])
        self._tracked.load_state_dict(state["parts"])
        GlobalRandomness().load_state_dict(state["randomness"])

    def _initialize_from(self, source: Path) -> None:
        state = Checkpoints(source).load()
        if state is None:
            raise InputError(f"init_from={source} is not a run folder with a checkpoint.")
        self._tracked.initialize_from(state["parts"], str(source))

    def _report(self, status: str, **fields: Any) -> None:
        self._folder.summary.pop("error", None)
        self._folder.update(
            status=status,
            step=self.step,
            frames=self.frames,
            updates=self.updates,
            seconds=round(self._journal.seconds, 3),
            compiled=self._accelerator.compiled,
            compile_seconds=round(self._accelerator.seconds, 3),
            **fields,
        )

    def _finish(self) -> dict[str, float]:
        """The checkpoint comes before the last row, so that a raised budget goes on seamlessly."""
        if not self._has_started:
            raise RunError("The script ended without calling run.track().")
        self._save(last=True)
        row = self._journal.training_row(self.frames, self.updates)
        with self._signals.interruptible():
            scores = self._scorer.final()
        self._journal.write(self.step, row | scores)
        episodes = self._cfg.eval.episodes if "eval/return" in scores else 0
        self._report(
            "finished", eval_episodes=episodes, eval_seed=self._scorer.final_seed, **_scores(scores)
        )
        return scores

    def _explain(self, error: BaseException) -> BaseException:
        """Weights that are not finite first show as some other error, in sampling for one."""
        try:
            if isinstance(error, RuntimeError | ValueError):
                self._tracked.check_finite(self.step)
        except Diverged as diverged:
            return diverged
        except RuntimeError:  # a GPU answers nothing more after an error in a kernel
            pass
        return error

    def _close(self, finished: bool) -> None:
        self._tracked.close()
        with self._cleanup:
            self._journal.close(finished)


def _scores(row: dict[str, float]) -> dict[str, float | None]:
    return {
        "eval_return_mean": row.get("eval/return"),
        "eval_return_std": row.get("eval/return_std"),
    }
