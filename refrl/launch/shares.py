"""Under torchrun, a config's counts are totals. This gives each process its share."""

import torch
from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError
from refrl.base.settings import flat
from refrl.base.sources import digest
from refrl.base.world import world

COLLECTING = ("env.num_envs", "env.workers", "collector.frames_per_batch", "replay_buffer.size")


def shares_of(cfg: DictConfig) -> dict[str, int]:
    """Budgets, intervals and schedules are not among them: they go by counters that are totals."""
    size, totals = world.size, flat(cfg)
    keys = ["optim.batch_size", *(COLLECTING if cfg.collector.total_frames else ())]
    counts = {key: totals[key] for key in keys if key in totals and size > 1}
    if 0 < counts.get("collector.frames_per_batch", 0) <= cfg.env.num_envs:
        counts["collector.frames_per_batch"] = size  # one step of every environment, as it was
    if odd := [key for key, count in counts.items() if count % size]:
        nearest = (f"{key}={max(1, (2 * counts[key] + size) // (2 * size)) * size}" for key in odd)
        raise InputError(
            f"Counts are totals, and {size} processes cannot share "
            f"{', '.join(f'{key}={counts[key]}' for key in odd)} evenly. "
            f"The nearest that divide: {' '.join(nearest)}"
        )
    if counts.get("optim.batch_size") == size:
        raise InputError(
            f"optim.batch_size={size} leaves one row to each process, and a minibatch's statistics "
            f"need more. Use at least {2 * size}."
        )
    return {key: count // size for key, count in counts.items()}


def take_share(cfg: DictConfig) -> None:
    for key, share in shares_of(cfg).items():
        OmegaConf.update(cfg, key, share)


def refuse_differences(cfg: DictConfig, script: bytes) -> None:
    """Other vector instructions add in another order, and the weights would drift apart."""
    ours = flat(cfg) | {
        "the script": digest(script)[:12],
        "torch": str(torch.__version__),
        "ATEN_CPU_CAPABILITY": torch.backends.cpu.get_cpu_capability(),
    }
    first, *others = world.gather({key: repr(value) for key, value in ours.items()})
    for rank, theirs in enumerate(others, 1):
        for key in first | theirs:
            if first.get(key) != theirs.get(key):
                raise InputError(
                    f"All processes must run the same thing, but {key} is {first.get(key)} in "
                    f"process 0 and {theirs.get(key)} in process {rank}."
                )
