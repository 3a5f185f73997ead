"""Everything a run reports as it goes: rows of metrics, the chosen backend, the progress bar."""

import time
from typing import Any

import numpy as np
from omegaconf import DictConfig

from refrl.base.errors import import_extra
from refrl.base.run_folder import RunFolder
from refrl.base.settings import budget
from refrl.base.world import world
from refrl.envs.info import info_keys
from refrl.run.log.averages import Averages
from refrl.run.log.backends import TensorBoard, Wandb, split_media
from refrl.run.log.csv_file import MetricsFile
from refrl.run.log.progress import Progress

OUTCOME = "<success>"  # averaged over all episodes, and written only for a task that has the flag


class Log:
    def __init__(self, cfg: DictConfig, folder: RunFolder) -> None:
        if cfg.logger.backend == "tensorboard":
            import_extra("tensorboard", "tensorboard", "logger.backend=tensorboard")
        self.averages = Averages()
        self._cfg, self._folder, self._info_keys = cfg, folder, info_keys(cfg.env)
        self._born, self._rows = time.perf_counter(), 0
        self._progress: Progress | None = None
        self._backend: Wandb | TensorBoard | None = None
        self._has_success = False  # once a task has shown the flag, its absence is a failure
        self._recent_return: float | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._born

    def open(self, step: int, frames: int, updates: int) -> None:
        self._last = (self.seconds, frames, updates)
        if not world.leads:
            return
        self._file = MetricsFile(self._folder.path / "metrics.csv", self._rows, step)
        if self._cfg.logger.backend == "wandb":
            self._backend = Wandb(self._cfg, self._folder.path, self._folder.summary)
        elif self._cfg.logger.backend == "tensorboard":
            self._backend = TensorBoard(self._folder.path, step)
        self._progress = Progress(budget(self._cfg), step)
        self._last = (self.seconds, frames, updates)

    def advance(self, step: int, episodes: np.ndarray | None) -> None:
        """`episodes` has a row of totals for each that has ended."""
        if episodes is not None and (count := len(episodes)):
            score, length, success, told, *info = episodes.sum(0, dtype=np.float64).tolist()
            sums = {"train/return": score, "train/episode_length": length, OUTCOME: success}
            sums |= {
                f"info/{key}": total for key, total in zip(self._info_keys, info, strict=False)
            }
            self.averages.add_sums(sums, count)
            self._has_success |= told > 0
            recent = score / count if self._recent_return is None else self._recent_return
            self._recent_return = recent + (1 - 0.9**count) * (score / count - recent)
            if self._progress:
                self._progress.show_return("return", self._recent_return)
        if self._progress:
            self._progress.update(step)

    def training_row(self, frames: int, updates: int) -> dict[str, float]:
        """The means and the speed since the last such row."""
        theirs = world.gather((self.averages.state_dict(), self._has_success))[1:]
        for sums, has_success in theirs:
            self._has_success |= has_success
            for name, (total, count) in sums.items():
                self.averages.add_sums({name: total}, int(count))
        row, now = self.averages.pop(), (self.seconds, frames, updates)
        seconds, *counts = (new - old for new, old in zip(now, self._last, strict=True))
        self._last = now
        speeds = zip(("time/frames_per_second", "time/updates_per_second"), counts, strict=True)
        return row | {name: count / seconds for name, count in speeds if count}

    def write(self, step: int, row: dict[str, float]) -> None:
        if not world.leads:
            return
        self._has_success |= "eval/success_rate" in row
        rates = {"train": row.pop(OUTCOME, None), "eval": 0 if "eval/return" in row else None}
        for kind, rate in rates.items():
            if self._has_success and rate is not None:
                row.setdefault(f"{kind}/success_rate", rate)
        row = row | {"time/seconds": self.seconds}
        if "step" in row:
            row["script/step"] = row.pop("step")
        self._file.append(step, row)
        media, self.averages.media = self.averages.media, {}
        if self._backend:
            self._backend.log(row, step, *split_media(media))
        if self._progress and "eval/return" in row:
            self._progress.show_return("eval", row["eval/return"])

    def state_dict(self) -> dict[str, Any]:
        if world.leads:
            self._file.sync()
            self._rows = self._file.rows
        averages = self.averages.state_dict()
        state = {"rows": self._rows, "averages": averages, "seconds": self.seconds}
        return state | {"has_success": self._has_success}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows = state["rows"]
        self._has_success = state.get("has_success", "train/success_rate" in state["averages"])
        self._born -= state["seconds"]
        self.averages.load_state_dict(state["averages"])

    def close(self, finished: bool) -> None:
        if self._progress:
            self._progress.close()
        if self._backend:
            self._backend.close(finished)
