"""Training from datasets. test_datasets.py covers reading them."""

import math

import numpy as np
import pytest
import torch

from tests import tasks
from tests.harness import LEARNING, each_script, identical
from tests.tasks import record

offline = each_script(lambda script: script.offline)
NOT_ONLINE = "collector.total_frames=0"

pytestmark = pytest.mark.slow


@offline
def test_finds_the_best_action_in_random_data(script, train, tmp_path):
    dataset = record(tmp_path / "aim.npz", tasks.Aim(script.action_kinds[0]), 2000)
    settings = script.only_known(
        LEARNING | {"optim.gradient_steps": 500, "reward.scale": 1, "loss.inverse_temperature": 10}
    )
    run = train(script, *script.on("Aim"), dataset, NOT_ONLINE, *settings)
    assert run.summary["eval_return_mean"] > 0.8
    rewards = np.load(tmp_path / "aim.npz")["rewards"]  # one to an episode
    assert run.summary["dataset_return"] == pytest.approx(rewards.mean())
    if "loss.inverse_temperature" in script.defaults:
        cloned = train(script, *script.on("Aim"), dataset, NOT_ONLINE, *settings[:-1], "preset=bc")
        assert cloned.summary["eval_return_mean"] < 0.8


@each_script(lambda script: "loss.inverse_temperature" in script.defaults)
def test_cloning_trains_only_the_actor_and_as_the_whole_update_would(script, train, tmp_path):
    dataset = record(tmp_path / "noise.npz", tasks.Noise(script.action_kinds[0]), 100)
    task = [*script.on("Noise"), dataset, NOT_ONLINE]
    cloned = train(script, *task, "preset=bc", "replay_buffer.prioritized=false")
    whole = train(script, *task, "loss.inverse_temperature=1e-30")
    for key, weight in cloned.weights.items():
        expected = whole.weights if key.startswith("actor") else cloned.first_weights
        assert key == "reward_scale" or torch.equal(weight, expected[key]), key
    assert not identical(cloned.weights, whole.weights)
    train(script, *task, "preset=bc", "replay_buffer.prioritized=true")
    with pytest.warns(UserWarning, match="copies the agent's own actions"):
        train(script, *script.on("Noise"), "preset=bc")


@offline
def test_goes_on_online_with_the_dataset_still_in_replay(script, train, tmp_path):
    task = tasks.Noise(script.action_kinds[0], "far")
    dataset = record(tmp_path / "far.npz", task, 100)
    run = train(
        script,
        *script.on("Noise", observations="far"),
        dataset,
        "network.normalize_observations=true",
        "env.num_envs=2",
        export=True,
    )
    assert [run.summary[key] for key in ("step", "frames", "updates")] == [108, 96, 12 + 16]
    assert len(run.parts["replay"]) == 196
    observations = torch.from_numpy(np.load(tmp_path / "far.npz")["observations"])
    torch.testing.assert_close(run.weights["normalize.mean"].float(), observations.mean(0))
    assert torch.equal(run.parts["replay"][:100]["observation"], observations)

    record(tmp_path / "far.npz", task, 101)
    train.resume(script, run, "collector.total_frames=128", status=2)  # the data has changed


@offline
def test_fine_tuning_without_the_dataset_keeps_its_scales(script, train, tmp_path, capsys):
    dataset = record(tmp_path / "counter.npz", tasks.Counter(script.action_kinds[0], [3]), 301)
    task = [*script.on("Counter"), "network.normalize_observations=true"]
    source = train(script, *task, dataset, NOT_ONLINE)
    tuned = train(script, *task, f"init_from={source.folder}")
    assert "Warning" not in capsys.readouterr().err
    before, after, x = source.parts["agent"], tuned.parts["agent"], torch.full((1, 3), 5.0)
    assert torch.equal(after.normalize(x), before.normalize(x))
    assert not torch.equal(after.normalize(x), x)
    if "reward.scale" in script.defaults:
        assert after.reward_scale.item() == pytest.approx(1000 / 14)
        given = train(script, *task, f"init_from={source.folder}", "reward.scale=2")
        assert given.parts["agent"].reward_scale == 2


@pytest.mark.parametrize("size, warns", [(95, True), (96, False)])
def test_it_warns_if_online_frames_will_replace_the_dataset(size, warns, train, capsys):
    train("iql", "env=pendulum", f"replay_buffer.size={size}")
    assert ("the dataset's first" in capsys.readouterr().err) == warns


@offline
def test_without_a_simulator_it_reports_held_out_errors(script, train, tmp_path, capsys):
    dataset = record(tmp_path / "counter.npz", tasks.Counter(script.action_kinds[0], [3]), 300)
    run = train(script, dataset, "env.name=null", NOT_ONLINE, "loss.gamma=0.5", export=True)
    last = run.rows[-1]
    assert last["held_out/data_return"] == pytest.approx(7 * (1.75 + 1.5 + 1) / 3)
    assert all(
        math.isfinite(last[f"held_out/{name}"]) for name in ("action_error", "td_error", "q")
    )
    assert run.summary["eval_return_mean"] is None
    assert "not scores" in capsys.readouterr().err
    assert tasks.ACTION_SPACES[script.action_kinds[0]]().contains(
        run.exported()(torch.zeros(1, 3))[0].numpy()
    )


def test_iql_scales_rewards_by_the_spread_of_returns_and_decays_only_the_actor(train, tmp_path):
    dataset = record(tmp_path / "counter.npz", tasks.Counter(lengths=[3]), 301)  # returns 21 and 7
    agent = train("iql", dataset, "env.name=tests.tasks:Counter", NOT_ONLINE).parts["agent"]
    assert agent.reward_scale.item() == pytest.approx(1000 / 14)
    rates = [
        o.param_groups[0]["lr"].item() for o in (agent.actor_optimizer, agent.critic_optimizer)
    ]
    assert rates == pytest.approx([3e-4 * (1 + math.cos(math.pi * 11 / 12)) / 2, 3e-4])


def test_a_dataset_is_found_from_another_directory_and_after_a_move(train, tmp_path, monkeypatch):
    record(tmp_path / "here.npz", tasks.Counter(), 50)
    monkeypatch.chdir(tmp_path)
    task = ["dataset=here.npz", "env.name=tests.tasks:Counter", NOT_ONLINE]
    straight, run = train("iql", *task), train("iql", *task, stop_at=3)
    monkeypatch.chdir(tmp_path.parent)
    train.resume("iql", run, stop_at=6)
    moved = (tmp_path / "here.npz").rename(tmp_path / "there.npz")
    assert identical(train.resume("iql", run, f"dataset={moved}").state, straight.state)


def test_iql_fine_tunes_at_the_full_learning_rate(train):
    agent = train("iql", "env=pendulum", "optim.lr=0.001").parts["agent"]
    assert agent.actor_optimizer.param_groups[0]["lr"] == pytest.approx(0.001)


@offline
def test_without_a_dataset_observations_are_not_standardised_or_clipped(script, train):
    agent = train(
        script, *script.on("Noise", observations="far"), "network.normalize_observations=true"
    ).parts["agent"]
    assert agent.normalize(torch.tensor([1000.0] * 3)).tolist() == [1000] * 3
