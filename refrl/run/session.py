"""A run's life cycle: it starts or resumes, evaluates, logs and saves when due, and finishes."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import nn

from refrl.accelerate.capture.no_waits import replaced
from refrl.accelerate.choice import can_build, choose_products, should_compile
from refrl.accelerate.exchange import Averager
from refrl.accelerate.function import Accelerator
from refrl.base.errors import Finished, InputError, Interrupted, RunError, say
from refrl.base.global_rng import restore_rng, rng_state, seed_globals
from refrl.base.machine import hardware_name, keep_freed_memory, select_device
from refrl.base.run_folder import BEST_POLICY, RunFolder
from refrl.base.settings import budget
from refrl.base.signals import StopSignals
from refrl.base.world import world
from refrl.envs.env import Env
from refrl.envs.episodes import episodes_in
from refrl.policy.export import PolicyFile
from refrl.run.best import Best
from refrl.run.checkpoint import Checkpoints
from refrl.run.evaluation import Diagnose, Evaluation
from refrl.run.log.log import Log
from refrl.run.parts import Parts
from refrl.run.team import Team
from refrl.utils import optim


class Session:
    """Fills in `cfg.device` and `cfg.resume`. Calls `on_start` once the run is accepted."""

    def __init__(
        self,
        cfg: DictConfig,
        folder: RunFolder,
        signals: StopSignals,
        updates_per_frame: float,
        on_start: Callable[[], None],
    ) -> None:
        self.cfg, self.folder, self._signals, self._on_start = cfg, folder, signals, on_start
        self.log, self.device = Log(cfg, folder), select_device(cfg.device)
        cfg.device = str(self.device)
        self.step = self.frames = self.updates = self._saves = 0
        self.budget, self._warm_up = budget(cfg), cfg.collector.get("init_random_frames", 0)
        self._intervals = {name: cfg[name].interval for name in ("eval", "logger", "checkpoint")}
        self._done_at = dict.fromkeys(self._intervals, 0)
        self._checkpoints, self.has_started = Checkpoints(folder.path, world.rank), False
        self._team: Team | None = None
        self._stopping_return: float | None = None
        self._resumed = self._checkpoints.load_common()
        if self._resumed is None and folder.summary["step"]:
            raise InputError(f"{self._checkpoints.folder} is empty, so the run cannot go on.")
        if self._resumed and self._resumed.get("id", folder.summary["id"]) != folder.summary["id"]:
            raise InputError(
                f"{self._checkpoints.folder} is of another run. Use it with init_from=."
            )
        cfg.resume = str(folder.path) if self._resumed else None
        earlier = self._resumed["accelerator"] if self._resumed else {}
        world.use(self.device)
        compiles = should_compile(cfg, updates_per_frame, earlier.get("compile"))
        builds = not compiles or can_build(cfg, earlier.get("builds", True))
        self.accelerator = Accelerator(
            compile=all(world.gather(compiles)),
            products=choose_products(cfg, earlier),
            on_gpu=self.device.type == "cuda",
            builds=all(world.gather(builds)),
            interruptible=signals.interruptible,
        )
        torch.set_num_threads(cfg.threads)
        keep_freed_memory()
        seed_globals(cfg.seed, "initialisation")

    def __enter__(self) -> "Session":
        self._cleanup = contextlib.ExitStack()
        self._parts = self._cleanup.enter_context(contextlib.closing(Parts()))
        if world.size > 1:
            self._cleanup.enter_context(replaced(optim, "average_gradients", Averager(self.device)))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        world.is_ending = error is not None
        with self._cleanup:
            self.log.close(finished=error is None)
            # Weights that are not finite first show as some other error, in sampling for one.
            if isinstance(error, RuntimeError | ValueError):
                with contextlib.suppress(RuntimeError):  # a GPU may answer nothing more
                    self._parts.check_finite(self.step)

    def start(
        self, env: Env, policy: nn.Module, diagnose: Diagnose | None, parts: dict[str, Any]
    ) -> None:
        if self.has_started:
            raise RunError("run.track() is called once, with all the parts.")
        cfg, path = self.cfg, self.folder.path
        self._signals.at_once = False
        self._cleanup.callback(env.close)
        self._parts.add(parts)
        if not self._parts.covers(policy):
            self._parts.add({"policy": policy})
        self._policy = policy
        if world.leads:
            self._evaluation = Evaluation(cfg, env, policy, diagnose, path, self.accelerator)
            self._cleanup.callback(self._evaluation.close)
            self._policy_file = PolicyFile(policy, env.spaces, env.settings, path)
            self._best = Best(policy, self._policy_file, self.folder, cfg.eval)
        seed_globals(world.own(cfg.seed), "training")
        resumed, self._resumed = self._resumed, None
        if resumed:
            self._restore(resumed)
        elif cfg.init_from and world.leads:
            self._initialize_from(source := Path(cfg.init_from).expanduser())
            self._policy_file.compare_with(source)
        if world.size > 1:
            self._team = Team(self._parts, self.accelerator, self._signals, not resumed)

        self._on_start()
        self.has_started = True
        if resumed and world.leads:
            self._best.load_state_dict(resumed.get("best"))
        data = float(env.dataset.episode_returns.mean()) if env.dataset else None
        hardware = hardware_name(self.device)
        self.folder.summary.pop("stopping_return", None)
        self._report("running", {}, env=env.name, dataset_return=data, hardware=hardware)
        self.log.open(self.step, self.frames, self.updates)
        if not resumed:
            self._save()
        self.folder.update(started=time.time())
        self._attend(*self._agree(0)[1:])

    def advance(self, steps: TensorDict | None) -> None:
        if not self.has_started:
            raise RunError("Call run.track() before the loop.")
        frames, stop, save = self._agree(0 if steps is None else steps.numel())
        self.frames += frames
        if self.accelerator.compile and self.frames <= self._warm_up < self.frames + frames:
            save = True  # the update compiles next, and cannot be saved halfway
        self.step += frames or 1
        self.log.advance(self.step, None if steps is None else episodes_in(steps))
        self._attend(stop, save)

    def _agree(self, frames: int) -> tuple[int, bool, bool]:
        if self._team:
            return self._team.agree(frames, self.updates)
        return frames, self._signals.stop is not None, self._signals.save

    def finish(self) -> dict[str, float]:
        """The checkpoint comes before the last row, so that a raised budget goes on seamlessly."""
        if not self.has_started:
            raise RunError("The script ended without calling run.track().")
        self._save(last=True)
        row = self.log.training_row(self.frames, self.updates)
        return world.share(self._conclude(row) if world.leads else {})

    def _conclude(self, row: dict[str, float]) -> dict[str, float]:
        with self._signals.interruptible():
            scores = self._evaluation.final()
            extras = self._score_best(scores) if "eval/return" in scores else {}
        if self._stopping_return is not None:
            extras["stopping_return"] = self._stopping_return
        row |= scores
        self.log.write(self.step, row)
        scores |= {name: row[name] for name in row.keys() & {"eval/success_rate"}}
        episodes = self.cfg.eval.episodes if "eval/return" in scores else 0
        seed = self._evaluation.final_seed
        digests = self.folder.digests("config.yaml", "policy.pt2", BEST_POLICY)
        self._report(
            "finished", scores, eval_episodes=episodes, eval_seed=seed, sha256=digests, **extras
        )
        return scores

    def _score_best(self, final: dict[str, float]) -> dict[str, Any]:
        """The last policy competes too. If it is alone, its episodes have chosen nothing."""
        is_alone = self._best.step is None
        self._best.offer(self.step, final["eval/return"], is_last=True)
        seed, best = (self._evaluation.final_seed, final) if is_alone else self._evaluation.best()
        mean, std = best["eval/return"], best["eval/return_std"]
        return {"best_return_mean": mean, "best_return_std": std, "best_seed": seed}

    def _is_due(self, name: str) -> bool:
        interval = self._intervals[name]
        return interval > 0 and self.step // interval > self._done_at[name] // interval

    def _attend(self, stop: bool, save: bool) -> None:
        """Whatever is due now. All state is consistent here, so this is where a run can stop."""
        if self.step >= self.budget:
            return
        row = self._evaluate() if self._is_due("eval") else {}
        if self._is_due("logger"):
            row = self.log.training_row(self.frames, self.updates) | row
            self._done_at["logger"] = self.step
        if row:
            self.log.write(self.step, row)
        if stop or save or self._is_due("checkpoint"):
            self._save()
        if stop:
            raise Interrupted

    def _evaluate(self) -> dict[str, float]:
        self._parts.check_finite(self.step)
        scores = None
        if world.leads:
            with contextlib.suppress(Interrupted), self._signals.interruptible():
                scores = self._evaluation.interim(self.step)
        if (scores := world.share(scores)) is None:  # the evaluation is still due after the resume
            self._save()
            raise Interrupted
        if (score := scores.get("eval/return")) is not None:
            if world.leads:
                self._best.offer(self.step, score)
            if (goal := self.cfg.eval.get("stop_at")) is not None and score >= goal:
                say(f"An evaluation reached {score:.1f} at step {self.step:,} (eval.stop_at).")
                self._stopping_return = score
                raise Finished  # the evaluation stays due, for a resume with a higher goal
        self._done_at["eval"] = self.step
        return scores

    def _save(self, *, last: bool = False) -> None:
        self._parts.check_finite(self.step)
        self._parts.check_complete()
        if not self._parts.covers(self._policy):
            raise RunError(
                "The policy given to run.track() has been replaced in the agent, so the old one "
                "would be scored and saved. Reset its weights in place."
            )
        if self._team:
            self._team.verify()
        self._done_at["checkpoint"], self._signals.save = self.step, False
        accelerator, products = self.accelerator, self.accelerator.products
        choices = {"compile": accelerator.compile, "onednn": products.onednn, "own": products.own}
        choices |= {"builds": accelerator.builds, "convolves": products.convolves}
        state = {
            "id": self.folder.summary["id"],
            "counters": (self.step, self.frames, self.updates, self._done_at),
            "accelerator": choices,
            "journal": self.log.state_dict(),
            "parts": self._parts.state_dict(),
            "policy": self._policy.state_dict(),
            "best": self._best.state_dict() if world.leads else None,
            "randomness": rng_state(),
        }
        if not world.leads:
            self._checkpoints.save(self.step, state, self.cfg.checkpoint.keep)
        world.gather(None)
        if world.leads:
            self._checkpoints.save(self.step, state, self.cfg.checkpoint.keep)
            self._policy_file.save(retrace=last)
        self._report("running", {})
        world.gather(None)  # none may end while the first still writes
        self._saves += 1
        if self._saves.bit_count() == 1:  # ever more rarely: a trace takes up to a second
            accelerator.recheck()

    def _restore(self, state: dict[str, Any]) -> None:
        self.step, self.frames, self.updates, self._done_at = world.share(state["counters"])
        say(f"Resuming at step {self.step:,} of {self.budget:,}.")
        if self.step < (reached := self.folder.summary["step"]):
            say(f"Warning: the run had reached step {reached:,}, but that checkpoint is lost.")
        self.log.load_state_dict(state["journal"])
        self._parts.load_state_dict(state["parts"])
        restore_rng(state["randomness"])

    def _initialize_from(self, source: Path) -> None:
        state = Checkpoints(source).load()
        if state is None:
            raise InputError(f"init_from={source} is not a run folder with a checkpoint.")
        self._parts.initialize_from(state["parts"], str(source))

    def _report(self, status: str, scores: dict[str, float], **fields: Any) -> None:
        self.folder.summary.pop("error", None)
        self.folder.update(
            status=status,
            step=self.step,
            frames=self.frames,
            updates=self.updates,
            seconds=round(self.log.seconds, 3),
            compiled=self.accelerator.compiled,
            compile_seconds=round(self.accelerator.seconds, 3),
            eval_return_mean=scores.get("eval/return"),
            eval_return_std=scores.get("eval/return_std"),
            **fields,
        )
