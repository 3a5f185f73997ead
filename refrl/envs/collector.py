"""Steps the environments with a policy, into preallocated arrays."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor

from refrl.accelerate.native.shortcuts import shortcuts
from refrl.base.errors import Diverged, say
from refrl.base.seeds import make_generator
from refrl.base.transfer import Fields, send
from refrl.base.world import world
from refrl.envs.batched.collector import BatchedCollector
from refrl.envs.batched.copies import Copies
from refrl.envs.cpu_copy import CpuCopy, acts_on_cpu_copy
from refrl.envs.env import Env
from refrl.envs.episodes import EPISODE_TOTALS, INFO
from refrl.envs.finite import is_finite
from refrl.envs.info import info_keys
from refrl.envs.interface import Simulators
from refrl.envs.policy_call import Arrays, Inputs, Policy
from refrl.envs.records import MASK, next_of, unpack
from refrl.envs.small_codes import SmallCodes
from refrl.utils.batches import leaves_of, nest

FLOAT32_MAX = 3.4e38


class Collector:
    """Yields batches of shape [env, time] in TorchRL's layout until the budget is spent."""

    def __init__(self, env: Env, policy: Policy, cfg: DictConfig, memory: Tensor | None) -> None:
        self.frames = 0  # of all the run's processes, as are the budgets
        self._env, self._device = env, torch.device(cfg.device)
        self._total = cfg.collector.total_frames
        self._per_batch = cfg.collector.frames_per_batch * world.size
        self._random_frames = cfg.collector.get("init_random_frames", 0)
        self._generator = make_generator(world.own(cfg.seed), "random actions")
        self._started, self._info_keys = False, info_keys(env.settings)
        self._simulators = cast(Simulators, env.simulators)
        env.collectors.append(self)

        observations = env.spaces.observations
        inputs = self._inputs = Inputs(policy, observations, env.num_envs, memory)
        self._observation, self._is_init = inputs.frames, inputs.is_init
        on_copy = acts_on_cpu_copy(cfg, policy, bool(observations.images))
        self._copy = CpuCopy(policy) if on_copy else None
        self._sent: Fields | None = None
        self._small_codes = SmallCodes(env, self._total)
        self._totals_dtype = np.float32 if self._device.type == "mps" else np.float64

    def __iter__(self) -> Iterator[TensorDict]:
        no_grad, as_it_is = torch.no_grad(), nullcontext()
        while self.frames < self._total:
            frames = min(self._per_batch, self._total - self.frames)
            with no_grad, self._copy.in_use() if self._copy else as_it_is:
                steps = self._collect(math.ceil(frames / (self._env.num_envs * world.size)))
            self._small_codes.look(steps, self.frames)
            if self._device.type != "cpu":  # the policy's next inputs share the batch's copy
                fields, self._sent = send([leaves_of(steps), self._inputs.fields()], self._device)
                steps = nest(fields, steps.shape)
            yield steps

    def _bind_policy(self) -> Callable[[], Arrays]:
        if self._copy:
            return self._inputs.bind(torch.device("cpu"))
        return self._inputs.bind(self._device, self._sent)

    def _collect(self, length: int) -> TensorDict:
        simulators, spaces = self._simulators, self._env.spaces
        if not self._started:
            for i, first in enumerate(simulators.reset()):
                self._begin_episode(i, first)
            self._started = True
        current, starting = self._observation, self._is_init
        shape, actions, mask = (len(current), length), spaces.actions, spaces.mask
        legal = current[MASK] if mask else None
        observation = np.empty(shape + current.shape[1:], current.dtype)
        successor, reward = np.empty_like(observation), np.empty((*shape, 1), np.float32)
        is_init = np.zeros((*shape, 1), bool)
        done, terminated, truncated = is_init.copy(), is_init.copy(), is_init.copy()
        totals = np.zeros((*shape, INFO + len(self._info_keys)), self._totals_dtype)
        info = np.empty((len(self._info_keys), *shape, 1), np.float32)
        chosen: dict[Any, np.ndarray] = {}
        act, any_starting = self._bind_policy(), True

        for t in range(length):
            observation[:, t] = current
            answer = act()
            if t == 0:
                chosen = {k: np.empty(shape + v.shape[1:], v.dtype) for k, v in answer.items()}
            if not shortcuts.store(chosen, t, answer):
                for key, value in answer.items():
                    chosen[key][:, t] = value
            if any_starting:
                is_init[:, t], starting[:], any_starting = starting, False, False
            action = chosen["action"][:, t]
            if self.frames < self._random_frames:
                action[...] = spaces.random_actions(self._generator, len(current), legal)
            if mask:
                mask.enforce(current[MASK], action)
            if not is_finite(action):
                raise Diverged(f"the policy's action is not finite at frame {self.frames + 1}")

            for i, step in enumerate(simulators.step(actions.decode(action))):
                self.frames += world.size
                if not (is_finite(step.observation) and abs(step.reward) < FLOAT32_MAX):
                    culprit = "observation" if abs(step.reward) < FLOAT32_MAX else "reward"
                    raise Diverged(f"the {culprit} is not finite at frame {self.frames}")
                current[i] = successor[i, t] = step.observation
                reward[i, t, 0] = step.reward
                if step.info:
                    info[:, i, t, 0] = step.info
                if step.restart is not None:
                    terminated[i, t], truncated[i, t] = step.terminated, step.truncated
                    done[i, t], any_starting = step.terminated or step.truncated, True
                    self._begin_episode(i, step.restart)
                    if step.episode:
                        score, steps, success, sums = step.episode
                        totals[i, t] = (
                            score,
                            steps,
                            success or 0,
                            success is not None,
                            *sums.values(),
                        )

        chosen |= unpack(observation)
        chosen["is_init"], chosen[EPISODE_TOTALS] = is_init, totals
        for key, part in unpack(successor).items():
            chosen[next_of(key)] = part
        chosen["next", "reward"], chosen["next", "done"] = reward, done
        chosen["next", "terminated"], chosen["next", "truncated"] = terminated, truncated
        for index, key in enumerate(self._info_keys):
            chosen["next", "info", key] = info[index]
        return nest(dict(zip(chosen, map(torch.from_numpy, chosen.values()), strict=True)), shape)

    def _begin_episode(self, index: int, observation: np.ndarray) -> None:
        if not is_finite(observation):
            raise Diverged(f"the observation from reset() is not finite at frame {self.frames}")
        self._observation[index], self._is_init[index] = observation, True

    def state_dict(self) -> dict[str, Any]:
        simulators = self._env.simulators and self._simulators if self._started else None
        return {
            "frames": self.frames,
            "generator": self._generator.bit_generator.state,
            "is_init": self._is_init.copy(),
            "memory": None if (memory := self._inputs.memory) is None else memory.copy(),
            "simulators": simulators and simulators.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frames, self._sent = state["frames"], None
        self._generator.bit_generator.state = state["generator"]
        if state["simulators"] is None or self._env.simulators is None:
            return
        observations, exact = zip(*self._simulators.restore(state["simulators"]), strict=True)
        self._observation[:] = np.stack(observations)
        self._is_init[:] = state["is_init"] | ~np.array(exact)[:, None]
        if self._inputs.memory is not None:
            self._inputs.memory[:] = state["memory"]
        self._started = True
        if not all(exact):
            settings = self._env.settings
            reason = " A run started with env.restore=true replays its actions."
            if settings["restore"]:
                reason = " It was too long to replay, or its actions led elsewhere this time."
            say(
                "The episode in progress was not restored, so a new episode begins."
                + ("" if settings["library"] == "ale" else reason)
            )


def make_collector(
    env: Env, policy: Policy, cfg: DictConfig, *, memory: Tensor | None = None
) -> Collector | BatchedCollector:
    """`policy(observation)` returns the action, or a dict of `action` and other fields to store.

    A policy with a parameter named `is_init` is also told which environments have just reset.
    It must take `action_mask` if the task has one. With `memory`, one environment's at an episode's
    start, it takes `memory` and returns the next.
    """
    if isinstance(env.simulators, Copies):
        return BatchedCollector(env, env.simulators, policy, cfg, memory)
    return Collector(env, policy, cfg, memory)
