"""Where the policy runs during a rollout, which need not be where it is trained."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from omegaconf import DictConfig
from torch.utils.weak import WeakIdKeyDictionary

from refrl.accelerate.backends.aot import has_compiler
from refrl.accelerate.function import tensors_of
from refrl.base.transfer import fetch

SHORTEST_CPU_ROLLOUT = 32  # steps; fewer cost less on the GPU than copying the weights does
LARGEST_CPU_POLICY = 1_000_000  # numbers, in all the tensors that it can reach


def acts_on_cpu_copy(cfg: DictConfig, policy: Callable[..., Any], images: bool) -> bool:
    """A small network answers on the CPU sooner than one round trip to a GPU ends."""
    if torch.device(cfg.device).type != "cuda":
        return False
    if cfg.act_on_cpu != "auto":
        return cfg.act_on_cpu
    steps = cfg.collector.frames_per_batch / cfg.env.num_envs
    size = sum(tensor.numel() for tensor in tensors_of(policy))
    pays = not images and steps >= SHORTEST_CPU_ROLLOUT and size <= LARGEST_CPU_POLICY
    return pays and (cfg.compile is False or has_compiler())  # or else a CUDA graph is quicker


class CpuCopy:
    """Moves the data of every tensor that a policy can reach to the CPU, and back."""

    def __init__(self, policy: Callable[..., Any]) -> None:
        self._policy = policy
        self._copies: Any = WeakIdKeyDictionary()  # kept, because a graph may hold views of them

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Afterwards each tensor is at its old address, where a CUDA graph expects it, and holds
        whatever the policy wrote to it: a normaliser's statistics, for one.
        """
        homes = {tensor: tensor.data for tensor in tensors_of(self._policy)}
        fetched = fetch(homes)
        for tensor in [tensor for tensor in homes if tensor not in self._copies]:
            self._copies[tensor] = torch.empty_like(homes[tensor], device="cpu")
        try:
            for tensor, value in fetched.items():
                tensor.data = self._copies[tensor].copy_(value)
            yield
            for tensor, home in homes.items():
                if not torch.equal(tensor.data, fetched[tensor]):
                    home.copy_(tensor.data)
        except RuntimeError as error:
            error.add_note("The policy was acting on the CPU. act_on_cpu=false turns that off.")
            raise
        finally:
            for tensor, home in homes.items():
                tensor.data = home
