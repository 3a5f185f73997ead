"""recurrent_ppo: its LSTM against torch's, and its memory at every boundary."""

import inspect

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import refrl
from refrl.cli import main
from tests import harness
from tests.harness import SCRIPTS

SCRIPT = SCRIPTS["recurrent_ppo"]
TASKS = {
    "box": SCRIPT.on("Noise", actions="box"),
    "masks": [*SCRIPT.on("Masked", actions="multi"), "env.action_mask=legal"],
    "images": SCRIPT.on("Rig", actions="discrete"),
}


def rollouts(task):
    """An agent whose policy depends much on its memory, and two rollouts of it."""
    options = ["env.num_envs=3", "collector.frames_per_batch=36", "collector.total_frames=72"]
    cfg = harness.compose(SCRIPT, *TASKS[task], *options, "loss.advantage=td0")
    env = refrl.make_env(cfg, accept=("structured", "float_images", "action_mask"))
    agent = SCRIPT.module.PPO(env.observation_spec, env.action_spec, cfg)
    refrl.orthogonal_init(agent.network.policy_head, gain=3)
    memory = agent.network.initial_memory.expand(2, -1, -1)
    return agent, refrl.make_collector(env, agent.explore, cfg, memory=memory)


@pytest.mark.parametrize("name", ["GaussianHead", "clipped_surrogate_loss", "value_loss"])
def test_its_losses_are_those_that_ppos_tests_check(name):
    ours, theirs = (getattr(SCRIPTS[each].module, name) for each in ("recurrent_ppo", "ppo"))
    assert inspect.getsource(getattr(ours, "forward", ours)) == inspect.getsource(
        getattr(theirs, "forward", theirs)
    )


def test_the_lstm_is_torchs_and_forgets_at_an_episodes_start():
    ours, theirs = SCRIPT.module.Recurrent(3, 4, [5]), torch.nn.LSTM(3, 4, batch_first=True)
    ours.from_input.weight, ours.from_output.weight = theirs.weight_ih_l0, theirs.weight_hh_l0
    ours.from_input.bias.data = theirs.bias_ih_l0 + theirs.bias_hh_l0
    features, memory = torch.randn(1, 6, 3), torch.randn(1, 2, 4)
    carried = theirs(features[:, :4], (memory[None, :, 0], memory[None, :, 1]))[0]
    expected = ours.net(torch.cat([carried, theirs(features[:, 4:])[0]], 1))
    is_init = (torch.arange(6) == 4).view(1, 6, 1)
    torch.testing.assert_close(ours.unroll(features, memory, is_init), expected)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("length", [4, 5, 12])
def test_the_first_minibatchs_ratio_is_one(task, length, monkeypatch):
    seen = []
    monkeypatch.setattr(
        SCRIPT.module, "clipped_surrogate_loss", lambda ratio, *_: seen.append(ratio)
    )
    monkeypatch.setattr(SCRIPT.module, "value_loss", lambda new, old, *_: seen.append(new - old))
    agent, collector = rollouts(task)
    for steps in collector:
        for batch in refrl.minibatches(agent.with_advantages(steps), 12, length):
            agent.losses(batch)
    assert torch.cat([each.flatten() for each in seen]).abs().max() < 1e-5
    batch["memory"] += 1
    batch["is_init"][:] = False
    agent.losses(batch)
    assert seen[-2].abs().max() > 1e-2


def test_memory_runs_on_across_rollouts_and_a_time_out_bootstraps_from_before_the_reset():
    agent, collector = rollouts("masks")
    first, steps = collector
    whole, network = torch.cat([first, steps], 1), agent.network
    starts, left = whole["is_init"][:, 1:, 0], whole["next", "memory"][:, :-1]
    assert starts.any() and not whole["memory"][:, 1:][starts].any() and left[starts].any()
    assert torch.equal(whole["memory"][:, 1:][~starts], left[~starts])

    episode = whole[0, 10:15]  # it spans both rollouts, and is cut off by time
    assert episode["is_init"][0] and episode["next", "truncated"][-1]
    states = torch.cat([episode["state"], network.normalize(episode["next", "observation"][-1:])])
    never = torch.zeros(1, 6, 1, dtype=torch.bool)
    value = network.value_head(
        network.critic.unroll(states[None], network.initial_memory[None], never)
    )
    expected = episode["next", "reward"][-1] + agent.cfg.loss.gamma * value[0, -1]
    torch.testing.assert_close(agent.with_advantages(steps)["value_target"][0, 2], expected)


def test_sequences_are_runs_of_one_environment_and_all_steps_get_their_turn():
    data, seen = TensorDict(x=torch.arange(30).view(3, 10), batch_size=[3, 10]), set()
    for _ in range(30):
        for batch in refrl.minibatches(data, 8, length=4):
            assert batch.shape == (2, 4) and (batch["x"].diff() == 1).all()
            assert (batch["x"][:, 0] // 10 == batch["x"][:, -1] // 10).all()
            seen.update(batch["x"].flatten().tolist())
    assert seen == set(range(30))


@pytest.mark.slow
@pytest.mark.extras
def test_load_policy_and_both_exports_carry_the_memory(train, tmp_path):
    import onnxruntime

    run = train(SCRIPT, "env=pendulum", "optim.lr=0.01", export=True)
    main(["export", str(run.folder), "--onnx", str(tmp_path / "p.onnx")])
    session, exported = onnxruntime.InferenceSession(tmp_path / "p.onnx"), run.exported()
    network, policy, seen = (
        run.parts["agent"].network,
        refrl.load_policy(run.folder),
        torch.randn(1, 3),
    )
    live = saved = exported.initial_memory[None]
    portable, actions = live.numpy(), []
    for _ in range(3):
        unit, live = network(seen, live).values()
        actions.append(2 * unit.clamp(-1, 1).item())
        action, saved = exported(seen, memory=saved)
        other, portable = session.run(None, {"observation": seen.numpy(), "memory": portable})
        found = [action.item(), other.item(), policy(seen[0].numpy()).item()]
        np.testing.assert_allclose(found, actions[-1], atol=1e-5)
    assert abs(actions[2] - actions[0]) > 1e-3
    policy.reset()
    assert policy(seen[0].numpy()).item() == pytest.approx(actions[0], abs=1e-5)


@pytest.mark.slow
def test_it_solves_a_task_that_needs_both_a_mask_and_memory(train):
    task = [
        "env.name=examples.tasks:Corridor",
        "env.kwargs.length=3",
        "env.action_mask=action_masks",
    ]
    budget = ["collector.total_frames=6000", "collector.frames_per_batch=256", "env.num_envs=8"]
    sizes = ["optim.batch_size=128", "optim.sequence_length=8", "optim.epochs=4", "optim.lr=0.01"]
    assert (
        train(SCRIPT, *task, *budget, *sizes, "eval.episodes=20").summary["eval_return_mean"] == 1
    )
