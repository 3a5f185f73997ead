"""Batched forms of tiny tasks, named in tests as `env.name=tests.batched_tasks:name`."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from tensordict import TensorDict
from torchrl import data
from torchrl.envs import EnvBase

from tests import tasks

# "Lagging" is next-step behind a wrapper, so that no copy can be reset before its turn.
MODES = ["NextStep", "Lagging", "SameStep", "Disabled"]


class Scripted(gym.Wrapper):
    """Copy i's episode n has the seed (i, n), whoever resets it."""

    def __init__(self, env, index):
        super().__init__(env)
        self.next_seed = 1000 * index

    def reset(self, *, seed=None, options=None):
        self.next_seed += 1
        return self.env.reset(seed=self.next_seed)


def single(task, index, goal=False, **kwargs):
    env = getattr(tasks, task)(**kwargs)
    return Scripted(tasks.WithGoal(env) if goal else env, index)


def copies(num_envs, task="Counter", mode="Lagging", **kwargs):
    makers = [lambda i=i: single(task, i, **kwargs) for i in range(num_envs)]
    env = SyncVectorEnv(makers, copy=False, autoreset_mode=mode.replace("Lagging", "NextStep"))
    return VectorWrapper(env) if mode == "Lagging" else env


BUILT = []


def only_once(num_envs, again="raise", **kwargs):
    if BUILT and again == "raise":
        raise RuntimeError("the simulator is already running")
    if not BUILT:
        BUILT.append(copies(num_envs, **kwargs))
    return BUILT[0]


class Clocks:
    """Copy i observes (time, i), and is paid its action. Its episodes have 2 + i % 5 steps.

    Odd copies terminate and even ones are cut.
    """

    def wind(self, count, device):
        self.index = torch.arange(count, device=device)
        self.time = torch.zeros_like(self.index)

    def observe(self):
        return torch.stack([self.time, self.index], 1).float()

    def tick(self, action):
        self.time = self.time + 1
        end, odd = self.time == 2 + self.index % 5, self.index % 2 == 1
        return self.observe(), action.reshape(len(end), -1).sum(1).float(), end & odd, end & ~odd

    def rewind(self, mask):
        self.time = self.time * ~mask


class TensorClocks(Clocks, VectorEnv):
    """`spoil` names a method that changes what its third step returns."""

    single_observation_space = spaces.Box(0, np.inf, (2,))

    def __init__(self, num_envs, mode="SameStep", device="cpu", actions="discrete", spoil=None):
        self.num_envs, self.mode, self.spoil, self.steps = num_envs, mode, spoil, 0
        self.metadata = {"autoreset_mode": AutoresetMode(mode)} if mode else {}
        self.single_action_space = tasks.ACTION_SPACES[actions]()
        self.wind(num_envs, device)

    def info(self):
        legal = (self.time[:, None] + self.index.new_ones(3).cumsum(0)) % 3 > 0
        return {"legal": legal, "cost": self.time, "is_success": self.index % 2}

    def reset(self, *, seed=None, options=None):
        self.ended = self.time < 0
        self.rewind(options["reset_mask"] if options else ~self.ended)
        return self.observe(), self.info()

    def step(self, action):
        assert action.device == self.time.device
        observation, reward, terminated, truncated = self.tick(action)
        info, done = self.info(), terminated | truncated
        if self.mode == "NextStep":
            self.rewind(self.ended)
            reward, self.ended = reward * ~self.ended, done
            observation, info = self.observe(), self.info()
        elif self.mode == "SameStep":
            self.rewind(done)
            final = {"final_obs": observation, "final_info": info}
            observation, info = self.observe(), self.info() | final
        self.steps += 1
        result = observation, reward, terminated, truncated, info
        return SPOILS[self.spoil](*result) if self.spoil and self.steps == 3 else result


SPOILS = {
    "old_api": lambda o, r, a, b, info: (o, r, a | b, info),
    "shape": lambda o, *rest: (o.T, *rest),
    "rewards": lambda o, r, *rest: (o, o, *rest),
    "swapped": lambda o, r, a, *rest: (o, a, r, *rest),
    "infinite": lambda o, *rest: (o / 0, *rest),
    "no_final": lambda *result: (*result[:4], {"legal": result[4]["legal"]}),
    "alias": lambda *result: (*result[:4], result[4] | {"final_obs": result[0]}),
    "stuck": lambda o, r, a, b, info: (o, r, r == r, b, info),
    "no_action": lambda *result: (*result[:4], result[4] | {"legal": result[4]["legal"] < 0}),
}


class TorchRLClocks(Clocks, EnvBase):
    """With `together`, all copies end at once. Unless it `heeds` its mask, `_reset` resets all."""

    def __init__(self, num_envs, device="cpu", together=False, heeds=True):
        super().__init__(batch_size=[num_envs])
        self.wind(num_envs, device)
        self.heeds, self.index = heeds, self.index * (not together)
        observation = data.Unbounded((num_envs, 2))
        self.observation_spec = data.Composite(observation=observation, shape=[num_envs])
        self.action_spec = data.OneHot(3, (num_envs, 3), device=None)
        self.reward_spec = data.Unbounded((num_envs, 1))
        flags = {key: data.Binary(1, (num_envs, 1), dtype=torch.bool) for key in self.FLAGS}
        self.done_spec = data.Composite(flags, shape=[num_envs])

    FLAGS = "terminated", "truncated", "done"

    def _reset(self, tensordict):
        partial = tensordict is not None and self.heeds
        self.rewind(tensordict["_reset"][:, 0] if partial else self.time >= 0)
        flags = dict.fromkeys(self.FLAGS, self.time[:, None] < 0)
        return TensorDict({"observation": self.observe(), **flags}, self.batch_size)

    def _step(self, tensordict):
        observation, reward, *ends = self.tick(tensordict["action"].int().argmax(1) - 1)
        flags = dict(zip(self.FLAGS, [*ends, ends[0] | ends[1]], strict=True))
        return TensorDict({"observation": observation, "reward": reward, **flags}, self.batch_size)

    def _set_seed(self, seed):
        pass


class Pool(TensorClocks):
    """Like envpool: copy i has the constructor's seed plus i. That is its reward."""

    all_env_ids = ()

    def __init__(self, num_envs, seed):
        super().__init__(num_envs, "NextStep")
        self.seeds = seed % 1000 + self.index

    def tick(self, action):
        return self.observe(), self.seeds, self.index >= 0, self.index < 0

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation, reward, terminated & (self.steps % 2 == 1), *rest


def unlimited(num_envs, max_episode_steps):
    return TensorClocks(num_envs)
