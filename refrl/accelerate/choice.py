"""Whether to compile, and with which products: rules, not timings, so that a seed repeats."""

import sys

import torch
from omegaconf import DictConfig

from refrl.accelerate.backends.aot import has_compiler
from refrl.accelerate.matmul.product import INSTRUCTION_SETS
from refrl.accelerate.matmul.routes import Products
from refrl.base.errors import say
from refrl.base.machine import cpu_is_amd
from refrl.base.settings import offline_steps

# Rough costs on one core, in seconds.
COMPILATION, SAVED_PER_UPDATE, SAVED_PER_ACTION = 50.0, 3e-3, 2e-4


def should_compile(cfg: DictConfig, updates_per_frame: float, earlier: bool | None) -> bool:
    """`earlier` is what the run did before a resume; the same choice keeps it bit-identical."""
    wanted, frames = cfg.compile, cfg.collector.total_frames
    if torch.device(cfg.device).type == "cuda":  # a capture takes a second, and no compiler
        return wanted is not False
    if wanted == "auto":
        updates = offline_steps(cfg) + frames * updates_per_frame
        saving = updates * SAVED_PER_UPDATE + frames / cfg.env.num_envs * SAVED_PER_ACTION
        wanted = cfg.device != "mps" and saving > COMPILATION if earlier is None else earlier
    return wanted


def can_build(cfg: DictConfig, earlier: bool) -> bool:
    """A run that began without a compiler goes on so, and stays exact, unless it is told to."""
    if not (found := has_compiler()) and torch.device(cfg.device).type != "cuda":
        say("No working C++ compiler was found. This run gives eager's results, and is slower.")
    return found and (earlier or cfg.compile is True)


def can_run_own_product() -> bool:
    return sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() in INSTRUCTION_SETS


def choose_products(cfg: DictConfig, earlier: dict[str, bool]) -> Products:
    """MKL uses AVX-512 on Intel alone. oneDNN and product.cpp use it on AMD too."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    onednn = earlier.get("onednn", has_avx512 and cpu_is_amd())
    return Products(
        onednn=onednn and torch.backends.mkldnn.is_available(),
        bf16=cfg.precision == "bf16",
        own=earlier.get("own", True) and can_run_own_product(),
        convolves=earlier.get("convolves", cpu_is_amd() and not earlier),  # untimed on Intel
    )
