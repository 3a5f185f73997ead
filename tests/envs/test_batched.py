"""`env.batched`: the same transitions as single environments give, however a simulator resets."""

import json
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

import refrl
from refrl.base.errors import RunError
from refrl.cli import main
from refrl.envs.batched import collector as batched_collector
from refrl.envs.episodes import episodes_in
from refrl.envs.simulator import InProcess
from refrl.policy.batched_player import BatchedPlayer
from refrl.utils import normalize
from tests import batched_tasks
from tests.batched_tasks import MODES
from tests.harness import SCRIPTS, compose, each_script
from tests.stand_in import StandIn

pytestmark = [pytest.mark.slow, pytest.mark.extras]
ALL = ("structured", "float_images", "action_mask")


def on(name, **kwargs):
    given = [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return [f"env.name=tests.batched_tasks:{name}", "env.batched=true", *given]


def script_on(script, task, mode="Lagging", **kwargs):
    kwargs |= {"actions": script.action_kinds[0], "goal": script.needs_goals}
    return [*on("copies", task=task, mode=mode, **kwargs), *script.only_known({"dataset": "null"})]


def configured(*overrides, script="dqn", envs=3, length=4, batches=10):
    sizes = {"frames_per_batch": envs * length, "total_frames": envs * length * batches}
    sizes = {f"collector.{key}": value for key, value in sizes.items()}
    sizes = SCRIPTS[script].only_known(sizes | {"collector.init_random_frames": 0})
    return compose(script, f"env.num_envs={envs}", "device=cpu", *sizes, *overrides)


def last_legal(observation, is_init, action_mask=None, memory=None):
    """Its memory counts the steps of the episode."""
    action = torch.zeros_like(is_init[:, 0], dtype=torch.int64)
    if action_mask is not None:
        choices = [part.int().cumsum(1).argmax(1) for part in action_mask.split(3, 1)]
        action = torch.stack(choices, 1).squeeze(1)
    return {"action": action} | ({} if memory is None else {"memory": memory + 1})


def collected(cfg, policy=last_legal, simulators=None):
    with closing(refrl.make_env(cfg, accept=ALL)) as env:
        env.simulators = simulators or env.simulators
        return list(refrl.make_collector(env, policy, cfg, memory=torch.zeros(2)))


def singly(*overrides, task, **kwargs):
    """Through the collector of single environments."""
    given = [f"env.kwargs.{key}={value}" for key, value in (kwargs | {"task": task}).items()]
    cfg = configured(
        "env.name=tests.batched_tasks:single", "env.kwargs.index=0", *given, *overrides
    )
    simulators = InProcess(cfg.env, 0, range(3))
    for index, simulator in enumerate(simulators._simulators):
        simulator._env.next_seed = 1000 * index
    return torch.cat(collected(cfg, simulators=simulators), 1)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.to_dict(), theirs.to_dict(), rtol=0, atol=0)


CASES = {
    "flags": ({"task": "Counter"}, []),
    "stack": ({"task": "Noise", "observations": "nested"}, ["env.frame_stack=3"]),
    "codes": ({"task": "Noise", "observations": "discrete"}, []),
    "film": ({"task": "Film", "channels_last": True}, ["env.frame_stack=2"]),
    "parts": ({"task": "Rig", "kind": "tuple"}, ["env.frame_stack=2"]),
    "info": ({"task": "Counter", "lengths": "[1,2]"}, ["env.info_keys=[is_success]"]),
    "mask": ({"task": "Masked", "actions": "multi"}, ["env.action_mask=legal"]),
    "observed mask": ({"task": "Masked", "where": "observation"}, ["env.action_mask=legal"]),
    "asked mask": ({"task": "Masked", "where": "method"}, ["env.action_mask=legal"]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_each_mode_equals_single_environments_step_for_step(case, mode):
    kwargs, overrides = {"actions": "discrete"} | CASES[case][0], CASES[case][1]
    batches = collected(configured(*on("copies", mode=mode, **kwargs), *overrides))
    assert {batch.shape for batch in batches} == {(3, 4)} and batches[0].is_contiguous()
    assert_same(torch.cat(batches, 1), singly(*overrides, **kwargs))


def assert_true_clocks(steps, together=False):
    (time, index), after = steps["observation"].unbind(-1), steps["next", "observation"]
    assert after.equal(torch.stack([time + 1, index], -1))
    assert index.equal(torch.arange(len(steps))[:, None].expand_as(index).float() * (not together))
    end, odd = time + 1 == 2 + index % 5, index % 2 == 1
    assert steps["next", "terminated"][..., 0].equal(end & odd)
    assert steps["next", "truncated"][..., 0].equal(end & ~odd)
    assert steps["next", "reward"][..., 0].equal(steps["action"] - 1.0)
    assert steps["memory"][..., 0].equal(time)
    assert steps["episode_totals"][end][:, 1].equal(time[end].double() + 1)


CLOCKS = {mode: on("TensorClocks", mode=mode) for mode in ("NextStep", "SameStep", "Disabled")}
CLOCKS["TorchRL"] = on("TorchRLClocks")


@pytest.mark.parametrize("kind", CLOCKS)
def test_simulators_of_tensors_give_every_step_once(kind):
    steps = torch.cat(collected(configured(*CLOCKS[kind], envs=7)), 1)
    assert_true_clocks(steps)
    assert steps["observation"][..., 0].equal(
        torch.arange(40.0) % (2 + torch.arange(7) % 5)[:, None]
    )
    assert steps["is_init"][..., 0].equal(steps["observation"][..., 0] == 0)


def test_on_policy_batches_hold_nothing_old_and_the_log_misses_no_episode():
    cfg, version, episodes = (
        configured(*CLOCKS["NextStep"], script="ppo", envs=5),
        torch.zeros(5),
        0,
    )

    def policy(observation, is_init, memory):
        return last_legal(observation, is_init, None, memory) | {"version": version}

    env = refrl.make_env(cfg)
    for steps in refrl.make_collector(env, policy, cfg, memory=torch.zeros(2)):
        assert_true_clocks(steps)
        assert (steps["version"] == version[0]).all()
        version += 1
        episodes += np.bincount(episodes_in(steps)[:, 1].astype(int), minlength=7)
    taken = env.simulators.simulator.env.steps
    assert episodes[2:].tolist() == [(taken + 1) // (length + 1) for length in range(2, 7)]


def test_replay_is_told_where_a_copy_that_got_too_far_ahead_skips(monkeypatch):
    monkeypatch.setattr(batched_collector, "LEAD", 4)
    steps = torch.cat(collected(configured(*CLOCKS["NextStep"], envs=5, length=1, batches=200)), 1)
    assert_true_clocks(steps)
    jumps = (steps["observation"][:, 1:] != steps["next", "observation"][:, :-1]).any(-1)
    assert (jumps & (steps["observation"][:, 1:, 0] > 0)).any()
    assert steps["is_init"][:, 1:, 0][jumps].all()


def test_gymnasiums_own_cartpoles_obey_the_single_ones_physics():
    cfg = configured("env.name=CartPole-v1", "env.batched=true", script="ppo", envs=8, length=16)
    steps = torch.cat(collected(cfg), 1).reshape(-1)
    single = batched_tasks.gym.make("CartPole-v1").unwrapped
    assert steps["next", "terminated"].sum() > 50 and (steps["next", "reward"] == 1).all()
    for before, after, ended in zip(
        steps["observation"], steps["next", "observation"], steps["next", "done"], strict=True
    ):
        single.state, single.steps_beyond_terminated = before.double().numpy(), None
        observation, _, terminated, *_ = single.step(0)
        assert np.allclose(observation, after, atol=1e-5) and terminated == ended


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("cut, best", [("truncated", 1), ("terminated", 2)])
def test_the_best_policy_depends_on_bootstrapping_through_the_time_limit(mode, cut, best, train):
    script = SCRIPTS["pqn"]
    task = [*script_on(script, "Fork", mode, cut=cut), *script.learning()]
    run = train(script, *task, "collector.total_frames=3000")
    assert run.summary["eval_return_mean"] == best


@each_script(goals=True)
def test_every_script_trains_and_resumes_with_new_episodes(script, train, capsys):
    task = [*script_on(script, "Noise"), "env.num_envs=4", "eval.episodes=2"]
    run = train.resume(
        script, train(script, *task, stop_at=64), export=script.name == "recurrent_ppo"
    )
    assert "new episodes begin" in capsys.readouterr().err
    assert run.batches[0]["is_init"][:, 0].all()
    assert (run.summary["frames"], run.summary["status"]) == (96, "finished")
    assert run.summary["updates"] and run.column("train/return")


def lines_run(function):
    """Of refrl's Python."""
    count = 0

    def trace(frame, *_):
        nonlocal count
        is_ours = frame.f_globals.get("__name__", "").startswith("refrl.")
        count += is_ours
        return trace if is_ours else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_more_copies_run_no_more_python(name, train):
    def work(envs):
        sizes = {"collector.frames_per_batch": 4 * envs, "collector.total_frames": 16 * envs}
        sizes |= {"optim.batch_size": envs, "optim.utd_ratio": 1 / envs, "logger.interval": 0}
        sizes |= {
            "env.num_envs": envs,
            "replay_buffer.n_step": 3,
            "collector.init_random_frames": 0,
        }
        options = ["env.frame_stack=2", "env.action_mask=legal", "env.info_keys=[cost]"]
        task = [*CLOCKS["NextStep"], *options, *SCRIPTS[name].only_known(sizes)]
        return lines_run(lambda: train(name, *task, "eval.episodes=1000"))

    work(20)
    assert work(500) <= work(20)


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_simulator_on_the_gpu_keeps_its_data_there_and_no_step_waits(kind):
    def crossings(length):
        options = ["env.action_mask=legal", "env.info_keys=[cost]"] * (kind != "TorchRL")
        task = [*CLOCKS[kind], "env.frame_stack=2", "replay_buffer.n_step=2", *options]
        cfg = configured(*task, envs=5, length=length, batches=3)
        expected = collected(cfg)[-1]
        cfg.device = cfg.env.kwargs.device = "cuda"
        with StandIn() as gpu, closing(refrl.make_env(cfg, accept=ALL)) as env:
            replay, scale = refrl.make_replay_buffer(env, cfg), refrl.RewardScaler(5, 0.9)
            for steps in refrl.make_collector(env, last_legal, cfg, memory=torch.zeros(2)):
                replay.extend(steps)
                scale(steps.clone())
                assert len(episodes_in(steps)) and steps["observation"].is_cuda
                counts = dict(+gpu.counts)
                gpu.counts.clear()
            assert_same(steps.apply(lambda leaf: leaf.cpu()), expected)
        return counts

    if kind == "NextStep":  # it asks once for each step that resets have made necessary
        assert crossings(20) == {"to host": 2 + 10}
    else:
        assert crossings(4) == crossings(20) == {"to host": 1}


def test_a_torchrl_simulator_that_resets_all_copies_at_once_is_asked_before_each_reset():
    cfg = configured(*on("TorchRLClocks", together=True, heeds=False, device="cuda"))
    with StandIn():
        steps = torch.cat(collected(cfg), 1)
    assert_true_clocks(steps, together=True)
    assert steps["next", "done"].sum() == 3 * 20


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_an_illegal_action_never_reaches_the_simulator(place, monkeypatch):
    def tick(self, action, tick=batched_tasks.Clocks.tick):
        assert self.info()["legal"].gather(1, action[:, None] + 1).all()
        return tick(self, action)

    monkeypatch.setattr(batched_tasks.Clocks, "tick", tick)
    cfg = configured(*on("TensorClocks", device=place), "env.action_mask=legal")
    with StandIn(), pytest.raises(RunError, match="forbids"):
        collected(cfg, lambda o, is_init, action_mask, memory: last_legal(o, is_init, None, memory))
    cfg.collector.init_random_frames = 1000
    with StandIn():
        assert len(torch.cat(collected(cfg), 1)["action"].unique()) == 3


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    "task", [["env.name=CartPole-v1"], ["env.name=CartPole-v1", "env.batched=true"]]
)
def test_a_step_stores_the_memory_that_it_read_under_any_name(task, in_place):
    def policy(observation, memory):
        seen = memory[:, :1].clone() if in_place else memory[:, :1]
        action = torch.zeros(len(memory), dtype=torch.int64)
        return {
            "action": action,
            "seen": seen,
            "memory": memory.add_(1) if in_place else memory + 1,
        }

    (steps,) = collected(configured(*task, batches=1), policy)
    for key, first in ("seen", 0), ("memory", 0), (("next", "memory"), 1):
        assert steps[key][0, :, 0].tolist() == list(range(first, first + 4))


@pytest.mark.parametrize(
    "edit", [torch.clone, torch.Tensor.bfloat16, lambda r: r * torch.ones(1, requires_grad=True)]
)
def test_many_streams_of_rewards_are_scaled_as_few_are(edit, monkeypatch):
    batches = collected(configured(*on("copies", task="Noise", actions="discrete"), envs=20))
    for batch in batches:
        batch["next", "reward"] = edit(batch["next", "reward"])
    scaler = refrl.RewardScaler(20, 0.9)
    together = [scaler(batch.clone())["next", "reward"] for batch in batches]
    monkeypatch.setattr(normalize, "MANY", 21)
    other = refrl.RewardScaler(20, 0.9)
    torch.testing.assert_close(together, [other(batch)["next", "reward"] for batch in batches])
    torch.testing.assert_close(scaler.state_dict(), other.state_dict())


@pytest.mark.parametrize("kind", CLOCKS)
def test_each_copy_plays_its_share_of_the_episodes_however_short_others_are(kind):
    player = BatchedPlayer.of_its_own(configured(*CLOCKS[kind], envs=5).env, 5, False, 12, 0)
    episodes = player.evaluate(lambda observation: torch.ones(5, dtype=torch.int64), 12, seed=0)
    assert [episode.length for episode in episodes] == [2, 3, 4, 5, 5] * 2 + [2, 3]  # 6 is cut


def test_a_simulator_that_is_seeded_as_it_is_built_plays_no_episode_twice():
    player = BatchedPlayer.of_its_own(configured(*on("Pool"), envs=4).env, 5, False, 10, 0)
    episodes = player.evaluate(lambda observation: torch.ones(4, dtype=torch.int64), 10, seed=7)
    assert [episode.score for episode in episodes] == list(range(7, 17))


@pytest.mark.parametrize("task", ["CartPole-v1", "Acrobot-v1"])
def test_the_score_can_be_repeated(task, train, capsys):
    options = [f"env.name={task}", "env.batched=true", "env.num_envs=4", "env.max_episode_steps=30"]
    run = train("ppo", *options, "eval.episodes=6", "eval.epsilon=0.3", export=True)
    capsys.readouterr()
    main(["eval", str(run.folder), "--json"])
    played = json.loads(capsys.readouterr().out)
    assert played["eval_return_mean"] == run.summary["eval_return_mean"]
    assert len(played["lengths"]) == 6 and max(played["lengths"]) <= 30


@pytest.mark.parametrize("again, key", [("raise", "true"), ("same", "true"), ("raise", "once")])
def test_a_simulator_that_is_built_once_is_lent_between_whole_episodes(
    again, key, train, monkeypatch, capsys
):
    monkeypatch.setattr(batched_tasks, "BUILT", [])
    task = [*on("only_once", again=again, lengths="[9]", actions="discrete"), f"env.batched={key}"]
    run = train("ppo", *task, "env.num_envs=4", "eval.episodes=2", "eval.interval=16", export=True)
    assert ("no second simulator" in capsys.readouterr().err) == (key == "true")
    assert [row["step"] for row in run.rows if "eval/return" in row] == [48, 96]
    assert set(run.column("train/return") + run.column("eval/return")) == {63}
    assert run.steps["observation"][0, :, 1].tolist() == [*range(9), 0, 1, 2] * 2
    assert json.loads((run.folder / "policy.json").read_bytes())["env"]["batched"] == "once"


def spoiled(spoil, *more, **kwargs):
    return [*on("TensorClocks", spoil=spoil, **kwargs), *more]


CARTPOLES = ["env.name=CartPole-v1", "env.batched=true"]
REFUSED = {
    "Set env.batched=true": [*on("TensorClocks"), "env.batched=false"],
    "is a batched simulator": [*on("TorchRLClocks", num_envs=2), "env.batched=false"],
    "batched simulator. Set": [*on("copies", num_envs=2), "env.batched=false"],
    "num_envs": ["env.name=tests.tasks:Noise", "env.batched=true"],
    "when it resets a copy": on("TensorClocks", mode="null"),
    "old Gym API": spoiled("old_api"),
    "came with shape (2, 4)": spoiled("shape"),
    "one number for each copy": spoiled("rewards"),
    "reward before": spoiled("swapped"),
    "would bootstrap from the next episode": spoiled("no_final"),
    "so it resets in the same step": spoiled("alias", mode="NextStep"),
    "Copy it first": spoiled("alias"),
    "that step ended an episode too": spoiled("stuck", mode="NextStep"),
    "copies whose episodes go on": on("TorchRLClocks", heeds=False),
    "ignores env.max_episode_steps": [*on("unlimited"), "env.max_episode_steps=3"],
    "allows no action": spoiled("no_action", "env.action_mask=legal"),
    "Did you mean legal": [*on("TensorClocks"), "env.action_mask=leagl"],
    "Did you mean cost": [*on("TensorClocks"), "env.info_keys=[costs]"],
    "takes no max_episode_steps": [*on("TensorClocks"), "env.max_episode_steps=3"],
    "NormalizeObservation learns": [*CARTPOLES, "env.wrappers=[NormalizeObservation]"],
    "NormalizeReward learns": [*CARTPOLES, "env.wrappers=[NormalizeReward]"],
    "cannot wrap a batched": [*CARTPOLES, "env.wrappers=[tests.tasks.Bonus]"],
    "neither env.workers": [*CARTPOLES, "env.workers=2"],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_go_wrong_is_refused_with_its_cause(message, train, capsys):
    train("ppo", "env.num_envs=4", *REFUSED[message], status=2)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_an_observation_that_is_not_finite_ends_the_run(place):
    with StandIn(), pytest.raises(RunError, match="observation is not finite"):
        collected(configured(*spoiled("infinite", device=place)))


def test_many_single_cartpoles_are_told_of_the_batched_ones(capsys):
    refrl.make_env(configured("env.name=CartPole-v1", envs=32)).close()
    assert "env.batched=true" in capsys.readouterr().err
