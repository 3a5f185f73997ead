"""Steps a batched simulator with a policy. The data stays in tensors, on the simulator's device."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor

from refrl.base.errors import InputError, say
from refrl.base.seeds import derive_seed, make_generator
from refrl.base.transfer import Fields, fetch
from refrl.base.world import world
from refrl.envs.batched.acting import Actor, moved
from refrl.envs.batched.copies import Copies
from refrl.envs.batched.rollout import LaggingRollout, Rollout
from refrl.envs.cpu_copy import CpuCopy
from refrl.envs.env import Env
from refrl.envs.episodes import EPISODE_TOTALS, LENGTH
from refrl.envs.policy_call import Policy
from refrl.envs.small_codes import SmallCodes
from refrl.utils.batches import nest

LEAD = 32  # steps that a copy may be ahead of the slowest, where transitions go to replay
READ_ON_HOST = (EPISODE_TOTALS, "is_init", ("next", "done"))  # by the log, and replay's links


class BatchedCollector:
    """Yields the same batches [env, time] as `Collector`."""

    def __init__(
        self, env: Env, copies: Copies, policy: Policy, cfg: DictConfig, memory: Tensor | None
    ) -> None:
        self.frames = self._resets = 0
        self._copies, self._policy, self._memory = copies, policy, memory
        self._seed, self._count = world.own(cfg.seed), copies.count * world.size
        self._device, self._lead = torch.device(cfg.device), LEAD * ("replay_buffer" in cfg)
        self._total = cfg.collector.total_frames
        self._per_batch = cfg.collector.frames_per_batch * world.size
        self._random_frames = cfg.collector.get("init_random_frames", 0)
        self._generator = make_generator(self._seed, "random actions")
        self._limit = env.settings["max_episode_steps"]
        self._small_codes = SmallCodes(env, self._total)
        on_copy = cfg.act_on_cpu is True and self._device.type == "cuda"
        self._copy = CpuCopy(policy) if on_copy else None
        copies.reader.info.checks = True
        env.collectors.append(self)

    def __iter__(self) -> Iterator[TensorDict]:
        while self.frames < self._total:
            length = math.ceil(min(self._per_batch, self._total - self.frames) / self._count)
            with torch.no_grad(), self._copy.in_use() if self._copy else nullcontext():
                fields = self._collect(length)
            shape = (self._copies.count, length)
            self.frames += self._count * length
            self._small_codes.look(nest(fields, shape), self.frames)
            yield nest(moved(fields, self._device), shape)

    def _begin_episodes(self) -> None:
        copies, length = self._copies, math.ceil(self._per_batch / self._count)
        copies.reset(derive_seed(self._seed, "env", self._resets), self)
        self._resets += 1
        device = torch.device("cpu") if self._copy else self._device
        self._actor = Actor(self._policy, copies, device, self._memory)
        self._rollout = (
            LaggingRollout(copies, length, self._lead) if copies.lags else Rollout(length)
        )

    def _collect(self, length: int) -> Fields:
        copies, frames = self._copies, self.frames
        if copies.user is not self:
            self._begin_episodes()
        act, rollout = self._actor.bind(), self._rollout
        while not rollout.holds(length):
            fields = act() | copies.state
            if frames < self._random_frames:
                fields["action"] = copies.random_actions(self._generator)
            rollout.add(fields | copies.step(copies.decoder.decode(fields["action"])))
            frames += self._count
        fields = rollout.take(length)
        copies.faults.settle({key: fields[key] for key in READ_ON_HOST})
        totals = fetch({0: fields[EPISODE_TOTALS]})[0].numpy()
        copies.have_ended |= totals[..., LENGTH].any(1)
        if self._limit and totals[..., LENGTH].max() > self._limit:
            raise InputError(f"The simulator ignores env.max_episode_steps={self._limit}.")
        if copies.reader.info.checks and copies.have_ended.all():
            copies.reader.info.check((), ended=True)
        return fields

    def state_dict(self) -> dict[str, Any]:
        generator = self._generator.bit_generator.state
        return {"frames": self.frames, "resets": self._resets, "generator": generator}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frames, self._resets, self._copies.user = state["frames"], state["resets"], None
        self._generator.bit_generator.state = state["generator"]
        if 0 < self.frames < self._total:
            self._copies.reader.info.checks = False
            say("A batched simulator is not saved, so new episodes begin in all its copies.")
