"""512 frames: the simulator alone, refrl's collector, and TorchRL's."""

import gymnasium
import numpy as np
import pytest
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import Compose, DoubleToFloat, GymEnv, ParallelEnv, SerialEnv, TransformedEnv
from torchrl.modules import MLP

import refrl
from refrl.envs.observations import Observations
from tests.harness import compose

FRAMES, TASK = 512, "HalfCheetah-v4"
LAYOUTS = pytest.mark.parametrize(
    "num_envs, workers", [(1, 0), (2, 0), (2, 2)], ids=["one", "two", "two-workers"]
)
pytestmark = pytest.mark.filterwarnings("ignore")


def make_policy():
    return nn.Sequential(MLP(17, 6, num_cells=[64, 64]), nn.Tanh())


@pytest.mark.parametrize("task", ["CartPole-v1", TASK])
def test_simulator_alone(benchmark, task):
    env = gymnasium.make(task, disable_env_checker=True)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(FRAMES)]

    def play():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    benchmark(play)


@pytest.mark.parametrize("checked", [False, True], ids=["cast", "cast-and-check"])
def test_reading_a_cartpole_observation(benchmark, checked):
    """After the first episode, this is the only check that a step pays for."""
    env = gymnasium.make("CartPole-v1")
    observations = [env.reset(seed=0)[0]] * FRAMES

    def cast(observation):
        return np.array(observation, np.float32).ravel()

    read = Observations(env.observation_space).encode if checked else cast
    benchmark(lambda: [read(observation) for observation in observations])


@LAYOUTS
def test_refrl_collector(benchmark, num_envs, workers):
    layout = [f"env.num_envs={num_envs}", f"env.workers={workers}"]
    cfg = compose("ppo", f"env.name={TASK}", f"collector.frames_per_batch={FRAMES}", *layout)
    env = refrl.make_env(cfg)
    batches = iter(refrl.make_collector(env, make_policy(), cfg))
    next(batches)
    assert benchmark(next, batches).numel() == FRAMES
    env.close()


def make_torchrl_env():
    return TransformedEnv(GymEnv(TASK), Compose(DoubleToFloat()))


@LAYOUTS
def test_torchrl_collector(benchmark, num_envs, workers):
    env = (
        make_torchrl_env()
        if num_envs == 1
        else (ParallelEnv if workers else SerialEnv)(num_envs, make_torchrl_env)
    )
    policy = TensorDictModule(make_policy(), ["observation"], ["action"])
    collector = Collector(env, policy, frames_per_batch=FRAMES)
    batches = iter(collector)
    next(batches)
    assert benchmark(next, batches).numel() == FRAMES
    collector.shutdown()
