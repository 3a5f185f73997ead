"""wandb and TensorBoard, which receive every row of `metrics.csv`.

Both are called directly: TorchRL's wrappers can neither continue a run nor set wandb's own step.
"""

import inspect
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf
from torch import Tensor

from refrl.base.errors import RunError, say, shell

CONNECT_SECONDS = 20
Arrays = dict[str, np.ndarray]


def split_media(media: dict[str, Tensor]) -> tuple[Arrays, Arrays]:
    """Histograms as their finite values, and images as bytes in [height, width, 3].

    One number under such a name is a plain metric.
    """
    histograms, images = {}, {}
    for name, tensor in ((name, tensor.cpu()) for name, tensor in media.items() if tensor.ndim):
        if name.startswith("image/"):
            images[name] = _as_picture(name, tensor)
        elif len(finite := tensor[tensor.isfinite()]):
            histograms[name] = finite.double().numpy()
    return histograms, images


def _as_picture(name: str, image: Tensor) -> np.ndarray:
    shape = list(image.shape)
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and shape[2] not in (1, 3):
        image = image.permute(1, 2, 0)
    if image.ndim != 3 or image.shape[2] not in (1, 3):
        raise RunError(
            f"run.log: {name} has shape {shape}. An image is 2-D, or has 1 or 3 channels."
        )
    if image.dtype != torch.uint8:  # from 0 to 1, or else from its least to its greatest
        image = image.float().nan_to_num(0, 0, 0)
        low, high = min(image.min().item(), 0), max(image.max().item(), 1)
        image = ((image - low) / (high - low) * 255).round().byte()
    return image.expand(-1, -1, 3).contiguous().numpy()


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
            # Without this, a second start times out as well. Its service may never answer it.
            (ending := threading.Thread(target=wandb.teardown, daemon=True)).start()
            ending.join(CONNECT_SECONDS)
            mode = "offline"
            self._run = wandb.init(mode=mode, **options)
        if mode == "offline":
            # Each resume makes a part of its own. Newer releases join them, and refuse the flag.
            append = ["--append"] * (tuple(map(int, wandb.__version__.split(".")[:2])) < (0, 30))
            parts = sorted(map(str, folder.glob("wandb/offline-run-*")))
            say(f"To upload later: {shell('wandb', 'sync', *append, *parts)}")
        self._next_step = self._run.step if mode == "online" else 0

    def log(self, row: dict[str, float], step: int, histograms: Arrays, images: Arrays) -> None:
        import wandb

        if step >= self._next_step:  # the server already has the rows since the last checkpoint
            media: dict[str, Any] = {name: wandb.Histogram(v) for name, v in histograms.items()}
            media |= {name: wandb.Image(image) for name, image in images.items()}
            self._run.log(row | media, step=step, commit=True)

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


class TensorBoard:
    def __init__(self, folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1 if step else None
        )

    def log(self, row: dict[str, float], step: int, histograms: Arrays, images: Arrays) -> None:
        for name in row.keys() - histograms.keys() - images.keys():
            self._writer.add_scalar(name, row[name], step)
        for name, values in histograms.items():
            self._writer.add_histogram(name, values, step)
        for name, image in images.items():
            self._writer.add_image(name, image, step, dataformats="HWC")

    def close(self, finished: bool) -> None:
        self._writer.close()
