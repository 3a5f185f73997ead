"""wandb and TensorBoard, which receive every row of `metrics.csv`.

Both are called directly: TorchRL's wrappers can neither continue a run nor set wandb's own step.
"""

import inspect
import os
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import say, shell

CONNECT_SECONDS = 20


def _has_key(wandb: Any) -> bool:
    if "prompt" in inspect.signature(wandb.login).parameters:
        return wandb.login(prompt=False, verify=False)
    return bool(wandb.api.api_key or wandb.setup().settings.identity_token_file)  # older releases


class Wandb:
    def __init__(self, cfg: DictConfig, folder: Path, summary: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        mode = cfg.logger.mode
        mode = os.environ.get("WANDB_MODE", mode) if mode == "online" else mode
        if mode == "online" and not _has_key(wandb):  # decided here, or wandb would prompt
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
            # Each resume makes a part of its own. Newer releases join them, and refuse the flag.
            append = ["--append"] * (tuple(map(int, wandb.__version__.split(".")[:2])) < (0, 30))
            parts = sorted(map(str, folder.glob("wandb/offline-run-*")))
            say(f"To upload later: {shell('wandb', 'sync', *append, *parts)}")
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
