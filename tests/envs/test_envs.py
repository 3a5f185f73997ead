"""The environments that people bring, and the collector that steps them."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl import data
from torchrl.collectors import Collector
from torchrl.envs import Compose, EnvBase, GymWrapper, InitTracker, SerialEnv, TransformedEnv

import refrl
from refrl.base.seeds import derive_seed
from refrl.envs.spaces import Actions
from tests import tasks
from tests.harness import SCRIPTS, compose, each_kind, each_script, identical

PPO = SCRIPTS["ppo"]
VECTORS = ["float64", "integer", "discrete", "matrix", "tuple", "nested"]

pytestmark = [pytest.mark.slow, pytest.mark.extras]


class SeededLikeOurs(gym.Wrapper):
    def __init__(self, env, index):
        super().__init__(env)
        self.index, self.episode = index, 0

    def reset(self, **_):
        self.episode += 1
        return self.env.reset(seed=derive_seed(0, "env", self.index, self.episode - 1))


@pytest.mark.filterwarnings("ignore")
def test_the_collector_equals_torchrls_step_for_step():
    def policy(observation):
        return (observation[..., 2] > 0.01).long()

    cfg = compose(
        "ppo",
        "env.name=CartPole-v1",
        "env.num_envs=2",
        "env.max_episode_steps=30",
        "collector.frames_per_batch=100",
        "collector.total_frames=400",
    )
    ours = list(refrl.make_collector(refrl.make_env(cfg), policy, cfg))

    def single(index):
        env = SeededLikeOurs(gym.make("CartPole-v1", max_episode_steps=30), index)
        wrapped = GymWrapper(env, categorical_action_encoding=True)
        env.episode = 0  # the wrapper resets once, to look at the result
        return wrapped

    env = TransformedEnv(
        SerialEnv(2, [lambda: single(0), lambda: single(1)]), Compose(InitTracker())
    )
    actor = TensorDictModule(policy, ["observation"], ["action"])
    theirs = Collector(env, actor, frames_per_batch=100, total_frames=400)
    for our_batch, their_batch in zip(ours, theirs, strict=True):
        for key, value in our_batch.exclude("episode_totals").items(True, True):
            assert torch.equal(value, their_batch[key]), key
    steps = torch.cat(ours, 1)
    assert steps["next", "terminated"].any() and steps["next", "truncated"].any()


@pytest.mark.parametrize("kind", VECTORS)
def test_an_observation_is_flattened_as_gymnasium_does(kind, train):
    run = train(PPO, *PPO.on("Noise", observations=kind), "eval.episodes=1", export=True)
    env = tasks.Noise(observations=kind)
    raw, _ = env.reset(seed=derive_seed(0, "env", 0, 0))
    expected = gym.spaces.flatten(env.observation_space, raw).astype(np.float32)
    np.testing.assert_array_equal(run.steps["observation"][0, 0], expected)


@each_kind
def test_every_algorithm_takes_stacked_nested_observations_from_several_envs(script, train):
    run = train(
        script,
        *script.on("Noise", observations="nested"),
        "env.frame_stack=3",
        "env.num_envs=2",
        "eval.episodes=1",
        export=True,
    )
    description = json.loads((run.folder / "policy.json").read_text(encoding="utf-8"))
    assert description["input"]["shape"] == [None, 3 * 15]
    assert run.summary["updates"] > 0


@pytest.mark.parametrize("actions", ["multi", "unbounded"])
@each_script(lambda script: not script.refuses)
def test_multi_discrete_and_unbounded_actions(script, actions, train):
    run = train(script, *script.on("Noise", actions=actions), "eval.episodes=1", export=True)
    assert all(len(dimension.unique()) > 1 for dimension in run.steps["action"][0].T)


@each_script(lambda script: not script.refuses)
def test_learns_multi_discrete_actions(script, train):
    assert (
        train(script, *script.on("Aim", actions="multi"), *script.learning()).summary[
            "eval_return_mean"
        ]
        == 1
    )


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.floats(-1e6, 1e6),
    st.floats(0, 1e6),
    st.floats(-3, 3, width=32) | st.sampled_from([-1.0, 1.0]),
    st.sampled_from([np.float32, np.float64, np.int64]),
)
def test_a_decoded_action_is_always_legal(low, width, action, dtype):
    space = gym.spaces.Box(np.array([low], dtype), np.array([low + width], dtype), dtype=dtype)
    (decoded,) = Actions(space).decode(np.array([[action]], np.float32))
    assert space.contains(decoded)
    expected = space.low + (np.clip(action, -1, 1) + 1) / 2 * (space.high - space.low)
    assert decoded == pytest.approx(expected, abs=0.51)


def test_a_module_in_the_working_directory_with_kwargs_and_wrappers(train, tmp_path, monkeypatch):
    source = "import gymnasium\ngymnasium.register('Mine-v0', 'tests.tasks:Counter')\n"
    (tmp_path / "my_own_tasks.py").write_text(source, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    wrappers = "env.wrappers=[tests.tasks.Bonus,{_target_:tests.tasks:Bonus,amount:2}]"
    run = train(
        PPO, "env.name=my_own_tasks:Mine-v0", "env.kwargs.lengths=[3]", wrappers, "eval.episodes=1"
    )
    assert set(run.column("train/return")) == {run.summary["eval_return_mean"]} == {3 * (7 + 1 + 2)}
    assert set(run.column("train/success_rate")) == {1}


def test_an_endless_episode_is_evaluated_up_to_a_stated_cap(train, capsys):
    run = train(PPO, *PPO.on("Noise", length=0), "eval.episodes=1")
    assert run.column("eval/episode_length") == [10_000]
    assert "cut at 10,000 steps" in capsys.readouterr().err


def test_worker_processes_change_nothing(train):
    sac = SCRIPTS["sac"]
    task = [*sac.on("Noise"), "env.num_envs=3", "env.frame_stack=2"]
    stopped = train(sac, *task, "env.workers=2", stop_at=50)
    assert identical(train.resume(sac, stopped).state, train(sac, *task).state)


@pytest.mark.parametrize(
    "fault, message", [("die", "worker died (exit code 3)"), ("raise", "in step")]
)
def test_a_failing_worker_ends_the_run_with_the_cause(fault, message, train, capsys):
    run = train(
        PPO, *PPO.on("Faulty", fault=fault, after=9), "env.num_envs=2", "env.workers=1", status=1
    )
    assert run.summary["status"] == "failed"
    assert message in capsys.readouterr().err


def test_dm_control_ends_by_time_out_and_resumes_exactly(train):
    task = [
        "env.library=dm_control",
        "env.name=cartpole-swingup",
        "env.kwargs.time_limit=0.2",
        "env.restore=true",
    ]
    run = train("td3", *task, "eval.episodes=1")
    assert run.column("eval/episode_length") == [20]
    assert run.steps["next", "truncated"].sum() == 4 and not run.steps["next", "terminated"].any()
    assert identical(train.resume("td3", train("td3", *task, stop_at=48)).state, run.state)


class Walk(EnvBase):
    """A user's TorchRL environment: one-hot actions, a nested observation, torch's generator."""

    def __init__(self, goal=2.0):
        super().__init__()
        self.goal = goal
        self.observation_spec = data.Composite(body=data.Composite(x=data.Unbounded((1,))))
        self.action_spec, self.reward_spec = data.OneHot(2), data.Unbounded((1,))

    def _set_seed(self, seed):
        torch.manual_seed(seed)

    def _reset(self, tensordict):
        return TensorDict({"body": {"x": torch.rand(1)}})

    def _step(self, tensordict):
        x = tensordict["body", "x"] + tensordict["action"][1] + 0.1 * torch.rand(1)
        return TensorDict({"body": {"x": x}, "reward": -torch.ones(1), "done": x > self.goal})


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_torchrl_env_trains_and_leaves_the_agents_randomness_alone(name, train):
    task = [f"env.name={__name__}:Walk", "env.library=torchrl", "env.kwargs.goal=3"]
    run = train(name, *task, "eval.episodes=2", "eval.interval=32")
    steps = run.steps
    moved = steps["next", "observation"] - steps["observation"]
    assert torch.equal(moved.squeeze(-1).floor().long(), steps["action"])
    assert torch.equal(steps["next", "terminated"], steps["next", "observation"] > 3)
    assert identical(run.weights, train(name, *task).weights)


def cartpole():
    return gym.make("CartPole-v1")


def test_the_step_limit_applies_to_a_function_that_makes_a_registered_task(train):
    run = train(PPO, f"env.name={__name__}:cartpole", "env.max_episode_steps=4")
    assert set(run.column("train/episode_length")) == {4}
