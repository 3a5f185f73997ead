"""wandb and TensorBoard, which receive every row of `metrics.csv`.

Both are called directly: TorchRL's wrappers can neither continue a run nor set wandb's own step.
"""

import netrc
import os
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlparse

from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import import_extra, say

CONNECT_SECONDS = 20


class Logger(Protocol):
    def log(self, row: dict[str, float], step: int) -> None: ...

    def close(self, finished: bool) -> None: ...


def _has_wandb_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    for path in (os.environ.get("NETRC"), Path.home() / ".netrc", Path.home() / "_netrc"):
        try:
            if path and host in netrc.netrc(path).hosts:
                return True
        except (OSError, netrc.NetrcParseError):
            continue
    return False


class Wandb:
    def __init__(self, cfg: DictConfig, folder: Path, summary: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        mode = (
            os.environ.get("WANDB_MODE", "online")
            if cfg.logger.mode == "online"
            else cfg.logger.mode
        )
        if mode == "online" and not _has_wandb_key():  # decided here, or wandb would prompt
            say("wandb has no API key, so it logs offline.")
            mode = "offline"
        options = {
            "project": cfg.logger.project,
            "group": cfg.logger.group,
            "name": f"{summary['algorithm']}-{summary['env']}-{cfg.seed}",
            "id": summary["id"],
            "dir": folder,
            "config": OmegaConf.to_container(cfg),
            "allow_val_change": True,
            "settings": {
                "console": "off",
                "silent": mode != "online",
                "init_timeout": CONNECT_SECONDS,
            },
        }
        try:
            self._run = wandb.init(
                mode=mode, resume="allow" if mode == "online" else None, **options
            )
        except wandb.errors.Error as error:
            say(f"wandb could not start ({error!s:.200}), so it logs offline.")
            wandb.teardown()  # without this, a second start times out as well
            mode = "offline"
            self._run = wandb.init(mode=mode, **options)
        if mode == "offline":
            say(f'To upload later: wandb sync --append "{Path(self._run.dir).parent}"')
        self._next_step = self._run.step if mode == "online" else 0

    def log(self, row: dict[str, float], step: int) -> None:
        if step >= self._next_step:  # the server already has the rows since the last checkpoint
            self._run.log(row, step=step, commit=True)

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


class TensorBoard:
    def __init__(self, folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1 if step else None
        )

    def log(self, row: dict[str, float], step: int) -> None:
        for name, value in row.items():
            self._writer.add_scalar(name, value, step)

    def close(self, finished: bool) -> None:
        self._writer.close()


def check_backend(cfg: DictConfig) -> None:
    if cfg.logger.backend == "tensorboard":
        import_extra("tensorboard", "tensorboard", "logger.backend=tensorboard")


def open_backend(
    cfg: DictConfig, folder: Path, summary: dict[str, Any], step: int
) -> Logger | None:
    if cfg.logger.backend == "wandb":
        return Wandb(cfg, folder, summary)
    return TensorBoard(folder, step) if cfg.logger.backend == "tensorboard" else None
