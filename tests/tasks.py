"""Tiny tasks with known answers, named in tests as `env.name=tests.tasks:Class`."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOW, HIGH = np.array([0, -5], np.float32), np.array([1, 20], np.float32)
ACTION_SPACES = {
    "box": lambda: spaces.Box(LOW, HIGH),
    "box64": lambda: spaces.Box(np.array([[0.1, -0.7]]), np.array([[0.3, 1e-3]]), dtype=np.float64),
    "unbounded": lambda: spaces.Box(-np.inf, np.inf, (2,)),
    "discrete": lambda: spaces.Discrete(3, start=-1),
    "multi": lambda: spaces.MultiDiscrete([3, 2], start=[-1, 4]),
    "dict": lambda: spaces.Dict(a=spaces.Discrete(2)),
}
OBSERVATION_SPACES = {
    "float64": lambda: spaces.Box(-1, 1, (3,), np.float64),
    "pair": lambda: spaces.Box(-1, 1, (2,)),
    "far": lambda: spaces.Box(900, 1100, (3,)),
    "integer": lambda: spaces.Box(0, 9, (3,), np.int32),
    "discrete": lambda: spaces.Discrete(4, start=2),
    "matrix": lambda: spaces.Box(-1, 1, (2, 3)),
    "tuple": lambda: spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))]),
    "nested": lambda: spaces.Dict(
        z=spaces.Box(-1, 1, (2, 2), np.float64),
        a=spaces.Dict(k=spaces.MultiDiscrete([2, 3]), b=spaces.MultiBinary(2)),
        t=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 5, (), np.int64)]),
    ),
    "image_first": lambda: spaces.Box(0, 255, (3, 40, 44), np.uint8),
    "image_last": lambda: spaces.Box(0, 255, (12, 10, 3), np.uint8),
    "image_grey": lambda: spaces.Box(0, 255, (12, 10), np.uint8),
    "image_int": lambda: spaces.Box(0, 255, (48, 48, 3), np.int32),
}


class Task(gym.Env):
    """Raises on an illegal action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, actions="box"):
        self.action_space = ACTION_SPACES[actions]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"illegal action {action!r}"
        self.time += 1
        reward, terminated, truncated, *info = self.outcome(action)
        return self.observe(), reward, terminated, truncated, dict(*info)


class Noise(Task):
    """Random observations of any kind. The reward depends on the action."""

    def __init__(self, actions="box", observations="float64", length=7):
        super().__init__(actions)
        self.observation_space, self.length = OBSERVATION_SPACES[observations](), length

    def observe(self):
        if self.time == 0:
            self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def outcome(self, action):
        reward = float(np.sum(action)) + self.np_random.normal()
        return reward, self.length > 0 and self.np_random.random() < 0.1, self.time == self.length


class Aim(Task):
    """One step. The best action is off centre and depends on a cue, which may be an image."""

    def __init__(self, actions="box", image=False):
        super().__init__(actions)
        self.image = image
        if image:
            self.observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        if not self.image:
            return np.eye(2, dtype=np.float32)[self.cue]
        picture = self.np_random.integers(0, 30, (12, 12, 3), np.uint8)
        picture[:, 6 * self.cue : 6 * self.cue + 6, 1] = 255
        return picture

    def outcome(self, action):
        if isinstance(self.action_space, spaces.Box):
            # A bump. On a parabola, a wide Gaussian that is clipped does best at the bounds.
            miss = 2 * (action - [[0.7, 2.5], [0.3, 12.5]][self.cue]) / (HIGH - LOW)
            return float(np.exp(-2 * (miss**2).sum())), True, False
        best = [[-1, 5], [1, 4]][self.cue][: np.size(action)]
        return float(np.all(action == best)), True, False


class Fork(Task):
    """Cash in 2 and end, or take 1 and be cut off in the same state.

    At gamma 0.9, going on is worth 10 if the cut is a time-out, and 1 if it is a termination.
    """

    def __init__(self, actions="box", cut="truncated"):
        super().__init__(actions)
        self.cut = cut

    def observe(self):
        return np.ones(2, np.float32)

    def outcome(self, action):
        # A continuous action is the chance of going on: a threshold would give DDPG no gradient.
        goes_on = self.np_random.random() < action[0] if np.ndim(action) else action == 1
        if goes_on:
            return 1.0, self.cut == "terminated", self.cut == "truncated"
        return 2.0, True, False


class Counter(Task):
    """Observes (episode, step, length); pays 7 a step. Odd lengths terminate, even ones are cut."""

    observation_space = spaces.Box(0, np.inf, (3,))

    def __init__(self, actions="box", lengths=(3, 4, 5)):
        super().__init__(actions)
        self.lengths = lengths

    def observe(self):
        if self.time == 0:
            self.episode = self.np_random.integers(1, 2**20)
            self.length = self.np_random.choice(self.lengths)
        return np.array([self.episode / 2**20, self.time, self.length], np.float32)

    def outcome(self, action):
        end, odd = self.time == self.length, self.length % 2 == 1
        return 7.0, end and odd, end and not odd, {"is_success": odd} if end else {}


class Film(Counter):
    """`Counter` as an image that never repeats."""

    def __init__(self, actions="discrete", lengths=(1, 2, 5), channels_last=False):
        super().__init__(actions, lengths)
        self.observation_space = spaces.Box(
            0, 255, (8, 9, 2) if channels_last else (2, 8, 9), np.uint8
        )

    def observe(self):
        super().observe()
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)


class Faulty(Noise):
    """Goes wrong at its `after`-th step."""

    def __init__(self, actions="box", fault="raise", after=50):
        super().__init__(actions)
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left == 0:
            if self.fault == "raise":
                raise ZeroDivisionError("the user's own bug")
            if self.fault == "die":
                os._exit(3)
            observation = observation * np.nan if self.fault == "observation" else observation
            reward = {"reward": np.inf, "loss": 1e36}.get(self.fault, reward)
        return observation, reward, *rest


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount=1.0):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


gym.register("Counter-v0", Counter)


def record(path, task, steps):
    """Uniformly random play, with actions exactly on both bounds."""
    task.action_space.seed(0)
    observation, rows = task.reset(seed=0)[0], []
    for step in range(steps):
        action = task.action_space.sample()
        if step < 2 and np.ndim(action):
            action = [LOW, HIGH][step]
        following, reward, terminated, truncated, _ = task.step(action)
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = task.reset()[0] if terminated or truncated else following
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    return f"dataset={path}"


class Costly(gym.Env):
    """Two steps. The reward grows with the action, and so does the cost, which is told if not 0."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"cost": float(action[0] + 1) ** 2 / 4} if action[0] > -1 else {}
        return np.full(1, self.time / 2, np.float32), float(action[0]), self.time == 2, False, info


class WithGoal(gym.ObservationWrapper):
    """Any task in the goal convention, with a reward that ignores the goal."""

    def __init__(self, env):
        super().__init__(env)
        goal = spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space = spaces.Dict(
            observation=env.observation_space, achieved_goal=goal, desired_goal=goal
        )

    def observation(self, observation):
        achieved = spaces.flatten(self.env.observation_space, observation)[:1].astype(np.float32)
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": [0.5]}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired)


class Rig(Task):
    """Two cameras and two sensors, all random, as a Dict or a Tuple."""

    def __init__(self, actions="box", kind="dict"):
        super().__init__(actions)
        parts = {
            "wrist": spaces.Box(0, 255, (9, 8, 3), np.uint8),
            "joints": spaces.Box(90, 110, (2, 2), np.float64),
            "far": spaces.Dict(
                {"depth.z": spaces.Box(0, 1, (1, 32, 32)), "mode": spaces.Discrete(3)}
            ),
        }
        self.observation_space = (
            spaces.Dict(list(parts.items())) if kind == "dict" else spaces.Tuple(parts.values())
        )

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        return self.observation_space.sample()

    def outcome(self, action):
        return float(np.sum(action)) / 20, self.np_random.random() < 0.15, self.time == 7


class Masked(Task):
    """Raises on an action that its mask forbids. The last step's mask is empty."""

    def __init__(self, actions="discrete", where="info"):
        super().__init__(actions)
        self.where, self.counts = where, [3] if actions == "discrete" else [3, 2]
        if where == "observation":
            legal = spaces.MultiBinary(sum(self.counts))
            self.observation_space = spaces.Dict(state=Task.observation_space, legal=legal)
        if where == "method":
            self.legal = lambda: self.masks  # Gymnasium's form: one array for each choice

    def observe(self):
        draws = [self.np_random.random(count) for count in self.counts]
        self.masks = [(draw >= min(0.6, draw.max())) * np.int8(self.time < 5) for draw in draws]
        state = self.np_random.normal(size=2).astype(np.float32)
        is_part = self.where == "observation"
        return {"state": state, "legal": np.concatenate(self.masks)} if is_part else state

    def info(self):
        return {"legal": np.concatenate(self.masks)} if self.where == "info" else {}

    def reset(self, **options):
        return super().reset(**options)[0], self.info()

    def step(self, action):
        return *super().step(action)[:4], self.info()

    def outcome(self, action):
        chosen = np.ravel(action - self.action_space.start)
        assert all(mask[i] for mask, i in zip(self.masks, chosen, strict=True)), "illegal action"
        return float(chosen.sum()), False, self.time == 5
