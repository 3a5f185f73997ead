"""The kinds of fault that RL code has shipped with. Every script joins each test by existing."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

import refrl
from refrl.base.catalog import CONFIGS
from refrl.base.settings import INCIDENTAL, flat, values_in
from tests import tasks
from tests.harness import (
    QUICK,
    SCRIPTS,
    each_kind,
    each_script,
    each_script_and_action_kind,
    first_actions,
    identical,
)

# A time limit is not the end of the world.

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cut", ["truncated", "terminated"])
@each_script(lambda script: script.name in ("a2c", "ppo", "dqn", "td3"))
def test_only_a_termination_removes_the_bootstrap(script, cut, train):
    """From end to end. test_losses.py has a terminal and a cut row for every script's target."""
    run = train(script, *script.on("Fork", cut=cut), *script.learning(), export=True)
    goes_on = run.exported()(torch.ones(1, 2)).flatten()[0] > 0.5
    assert goes_on == (cut == "truncated")


# Resets in a vector of environments.


@each_script()
def test_every_row_stays_in_one_episode_and_advances_one_step(script, train):
    raw_rewards = script.only_known({"reward.normalize": "false"})
    run = train(script, *script.on("Counter"), "env.num_envs=2", *raw_rewards)
    steps = run.steps
    sampled = [run.parts["replay"].sample(200)] if script.off_policy else []
    for batch in [steps.reshape(-1), *sampled]:
        before, after = batch["observation"], batch["next", "observation"]
        assert torch.equal(after - before, torch.tensor([0.0, 1, 0]).expand_as(before))
        ends, odd = after[:, 1:2] == after[:, 2:], after[:, 2:] % 2 == 1
        assert torch.equal(batch["next", "terminated"], ends & odd)
        assert torch.equal(batch["next", "truncated"], ends & ~odd)
        assert torch.equal(batch["is_init"], before[:, 1:2] == 0)
        assert (batch["next", "reward"] == 7).all()
    done = steps["next", "done"]
    assert torch.equal(steps["is_init"][:, 1:], done[:, :-1])
    assert not torch.equal(done[0], done[1]), "the environments must reset independently"


# Normalisation and action scaling travel with the policy.


@each_script()
def test_the_exported_policy_acts_like_the_trained_one(script, train):
    normalize = script.only_known({"network.normalize_observations": "true"})
    run = train(script, *script.on("Noise", observations="far"), *normalize, export=True)
    raw = 1000 + 50 * torch.randn(33, 3, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = run.parts["env"].spaces.actions.decode(
            first_actions(run.parts["policy"], raw).numpy()
        )
    np.testing.assert_allclose(run.played(raw), expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(run.played(raw[:1]), expected[:1], rtol=1e-4, atol=1e-4)
    if normalize and not script.offline:
        seen, statistics = (
            run.steps["observation"][0].double(),
            next(
                module
                for module in run.parts["policy"].modules()
                if isinstance(module, refrl.Normalizer)
            ),
        )
        torch.testing.assert_close(statistics.mean, seen.mean(0), rtol=1e-5, atol=0)
        torch.testing.assert_close(statistics.var, seen.var(0, correction=0), rtol=1e-3, atol=0)


# Action bounds and exploration noise. The tasks raise on an illegal action.


@each_script_and_action_kind()
def test_learns_an_off_centre_action_that_depends_on_the_observation(script, actions, train):
    run = train(script, *script.on("Aim", actions=actions), *script.learning())
    assert run.summary["eval_return_mean"] > 0.8  # the best constant action scores about 0.55


@each_script(lambda script: "box" in script.action_kinds)
def test_saturated_actions_stay_within_bounds_that_float32_cannot_hold(script, train):
    run = train(script, *script.on("Noise", actions="box64", observations="far"), export=True)
    space = tasks.ACTION_SPACES["box64"]()
    extreme = 1e6 * torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    assert all(space.contains(action) for action in run.played(extreme).numpy())


@each_script_and_action_kind()
def test_exploration_differs_between_environments_and_dimensions(script, actions, train):
    warm_up = script.only_known({"collector.init_random_frames": 0, "exploration.epsilon": 0.9})
    chosen = train(script, *script.on("Fork", actions=actions), "env.num_envs=2", *warm_up).steps[
        "action"
    ]
    assert not torch.equal(chosen[0], chosen[1])  # though both see the same observation
    if actions == "box":
        noise = chosen[0] - chosen[1]
        assert torch.corrcoef(noise.T)[0, 1].abs() < 0.9


@each_script(lambda script: script.refuses)
def test_an_unsupported_space_is_refused_with_an_algorithm_that_takes_it(script, train, capsys):
    cases = {
        "continuous": {"actions": "box"},
        "unbounded": {"actions": "unbounded"},
        "discrete": {"actions": "discrete"},
        "multi_discrete": {"actions": "multi"},
    }
    for trait in script.refuses:
        run = train(script, *script.on("Noise", **cases[trait]), status=2)
        advice = capsys.readouterr().err.partition("Try ")[2].strip(".\n")
        for name in advice.replace(" or", ",").split(", "):
            assert trait not in SCRIPTS[name].refuses
        assert not run.folder.exists()


# Losses that run but are wrong. test_losses.py has the formulas.


@each_script()
def test_a_loss_that_is_not_finite_stops_the_run(script, train, capsys):
    settings = {"reward.normalize": "false", "loss.huber": "false", "optim.utd_ratio": 2}
    run = train(
        script, *script.on("Faulty", fault="loss", after=20), *script.only_known(settings), status=1
    )
    assert run.summary["status"] == "diverged"
    assert "loss/" in capsys.readouterr().err


@each_script()
def test_no_two_trained_matrices_start_out_equal(script, train):
    run = train(script, *script.on("Noise"))
    trained = [name for name, p in run.parts["agent"].named_parameters() if p.requires_grad]
    stacks = [run.first_weights[name] for name in trained if run.first_weights[name].ndim > 1]
    matrices = [m for stack in stacks for m in stack.reshape(-1, *stack.shape[-2:]) if m.any()]
    assert not any(torch.equal(a, b) for a, b in itertools.combinations(matrices, 2))


@pytest.mark.parametrize("frames", [65, 1])
def test_a_ragged_last_minibatch_is_harmless(frames, train):
    sizes = [f"collector.frames_per_batch={frames}", f"collector.total_frames={2 * frames}"]
    run = train("ppo", "env=pendulum", "optim.batch_size=64", *sizes)
    assert (run.summary["status"], run.summary["updates"]) == ("finished", 4)


# Schedules are counted in frames, and no key is dead.


@each_script()
def test_updates_per_frame_do_not_depend_on_the_number_of_environments(script, train):
    sizes = ["collector.frames_per_batch=" + ("4" if script.off_policy else "24")]
    counts = {
        train(script, *script.on("Noise"), *sizes, f"env.num_envs={n}").summary["updates"]
        for n in (1, 3)
    }
    assert len(counts) == 1
    if script.off_policy:
        assert counts == {(96 - 32) // 4}


# Keys that matter only beside another.
COMPANIONS = {
    "replay_buffer.prioritized": "true",
    "reward.densify": "true",
    "loss.advantage": "gae",
    "optim.rmsprop": "true",
    "optim.max_grad_norm": 0.01,
    "loss.target_noise": 0.9,
    "loss.max_weight": 1.01,
    "optim.lr": 0.02,
    "optim.utd_ratio": 1,
    "network.normalize_observations": "true",
    "collector.total_frames": 48,
    "collector.frames_per_batch": 8,
    "collector.init_random_frames": 24,
    "exploration.anneal_frames": 10,
    "loss.target_interval": 8,
    "optim.batch_size": 4,
    "optim.sequence_length": 2,
    "exploration.epsilon": 0.9,
    "loss.clip_epsilon": 0.02,
}
OTHER_VALUES = {
    "loss.advantage": "td0",
    "loss.target_entropy": 5,
    "loss.lagrange_threshold": 1,
    "network.hidden_sizes": "[16,8]",
    "network.actor_sizes": "[16,8]",
    "replay_buffer.size": 10,
    "reward.normalize": "false",
    "reward.scale": 7,
    "loss.subset_size": 1,
}
NOT_ABOUT_WEIGHTS = ("env.kwargs.", "checkpoint.", "dataset", "data.", *INCIDENTAL)


def another(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if isinstance(value, bool):
        return not value
    return value + 2 if isinstance(value, int) else value * 0.1 or 0.1


@each_script()
def test_every_key_changes_the_result(script, train, tmp_path):
    base = [*script.on("Noise"), *script.only_known(COMPANIONS)]
    if script.offline:
        base.append(tasks.record(tmp_path / "data.npz", tasks.Noise(script.action_kinds[0]), 30))
    reference = train(script, *base)
    # The keys that refrl reads act alike in all scripts, but for those that reach a loss.
    shared = set(values_in(CONFIGS / ("run.yaml" if script.name in QUICK else "replay.yaml")))
    shared -= {"replay_buffer.n_step", "replay_buffer.prioritized"}
    if script.name not in QUICK:
        shared |= {key for key in script.defaults if key.startswith("collector.")}
    dead = []
    for key, value in flat(reference.parts["run"]._session.cfg).items():
        if key in shared or key.startswith(NOT_ABOUT_WEIGHTS):
            continue
        changed = train(script, *base, f"{key}={another(key, value)}")
        if identical(*(run.parts["agent"].state_dict() for run in (changed, reference))):
            dead.append(key)
    assert dead == []


# Seeding.


@each_script()
def test_a_seed_gives_the_same_weights_whatever_is_evaluated(script, train):
    task = [*script.on("Noise"), "env.num_envs=2"]
    quiet, watched = (
        train(script, *task),
        train(script, *task, "eval.episodes=2", "eval.interval=20"),
    )
    assert len(watched.column("eval/return")) == 5
    assert identical(quiet.state, watched.state)

    other = train(script, *task, "seed=1")
    assert not identical(quiet.first_weights, other.first_weights)
    firsts = torch.cat([run.steps["observation"][:, 0] for run in (quiet, other)])
    assert len(firsts.unique(dim=0)) == 4


# The logged return is the score.


@each_kind
def test_logged_returns_are_raw_whole_episodes_against_frames(script, train):
    shaping = script.only_known({"reward.densify": "true", "reward.normalize": "true"})
    run = train(
        script, *script.on("Counter", lengths="[4]"), "env.num_envs=2", "eval.episodes=3", *shaping
    )
    assert run.column("step") == [16, 32, 48, 64, 80, 96]
    assert run.column("train/return") == [28] * 6
    assert run.column("train/episode_length") == [4] * 6
    assert run.column("eval/return") == [28]


def test_evaluation_counts_short_and_long_episodes_alike(train):
    run = train(
        "ppo", *SCRIPTS["ppo"].on("Counter", lengths="[1,50]"), "eval.episodes=9", "env.num_envs=4"
    )
    env, seed = tasks.Counter(lengths=[1, 50]), run.summary["eval_seed"]
    lengths = np.array([env.reset(seed=seed + i)[0][2] for i in range(9)])
    assert run.summary["eval_return_mean"] == pytest.approx(7 * lengths.mean())
    assert run.rows[-1]["eval/success_rate"] == pytest.approx((lengths == 1).mean())


# Compiling changes only the speed.

# Graphs equal eager code in every script (devices/), so one of each kind is enough here.
each_script_and_mode = pytest.mark.parametrize(
    "script, compiling",
    [pytest.param(script, "false", id=name) for name, script in SCRIPTS.items()]
    + [
        pytest.param(SCRIPTS[name], "true", id=f"{name}-compiled") for name in ("ppo", "td3", "a2c")
    ],
)


@each_script_and_mode
def test_a_learning_rate_of_zero_freezes_the_weights_and_acting_follows_them_with_fresh_noise(
    script, compiling, graphs, train, monkeypatch, tmp_path
):
    frozen = {}

    def freeze(run, parts):
        if run.frames == (80 if script.off_policy else 256):
            monkeypatch.setattr("refrl.set_lr", lambda *_: None)
            for optimizer in vars(parts["agent"]).values():
                if isinstance(optimizer, torch.optim.Optimizer):
                    optimizer.param_groups[0]["lr"].fill_(0)
            frozen.update(
                {k: p.clone() for k, p in parts["agent"].named_parameters() if p.requires_grad}
            )

    run = train(script, *script.shared_graphs(tmp_path), f"compile={compiling}", watch=freeze)
    assert run.summary["compiled"] == (compiling == "true")
    assert not identical(frozen, {name: run.first_weights[name] for name in frozen})
    assert identical(frozen, {name: run.weights[name] for name in frozen})

    collector, agent = run.parts["collector"], run.parts["agent"]
    discrete = isinstance(run.parts["env"].spaces.actions.space, spaces.Discrete)

    def draws():
        torch.manual_seed(0)
        return torch.stack([torch.tensor(collector._bind_policy()()["action"]) for _ in range(200)])

    with torch.no_grad():
        before = draws()
        assert len(before.unique()) >= (2 if discrete else 20)
        for weight in agent.parameters():
            if weight.ndim == 1 and len(weight) <= 4:  # an output's bias
                weight[int(before.float().mean() < 0.5) if discrete else 0] += 3
        assert not torch.equal(draws(), before)
    assert run.parts["run"]._session.accelerator.compiled == (compiling == "true")
