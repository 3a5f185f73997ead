"""`env.action_mask`. The task `Masked` raises on any illegal action, so finishing is a check."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torchrl.data import MultiCategorical

import refrl
from refrl.cli import main
from refrl.envs.masks import ActionMask
from tests import harness
from tests.harness import SCRIPTS, assert_same_run, each_script, edited
from tests.tasks import Masked

MASK, NEXT_MASK = "action_mask", ("next", "action_mask")
each_discrete = each_script(lambda script: "discrete" in script.action_kinds)


def on(script, actions="discrete", **kwargs):
    return [*SCRIPTS[script].on("Masked", actions=actions, **kwargs), "env.action_mask=legal"]


@each_discrete
def test_no_illegal_action_is_taken_and_a_resume_is_exact(script, train):
    options = [*on(script.name), "eval.episodes=3", "eval.epsilon=0.5", "env.frame_stack=2"]
    whole = train(script, *options, export=True)
    steps, done = whole.steps, whole.steps["next", "done"][..., 0]
    assert steps[MASK].gather(-1, steps["action"][..., None]).all() and not steps[MASK].all()
    assert steps[NEXT_MASK][done].all()
    assert torch.equal(steps[NEXT_MASK][:, :-1][~done[:, :-1]], steps[MASK][:, 1:][~done[:, :-1]])
    assert_same_run(train.resume(script, train(script, *options, stop_at=64)), whole)


@pytest.mark.parametrize("script", ["ppo", "a2c", "recurrent_ppo"])
@pytest.mark.parametrize("where", ["info", "observation", "method"])
@pytest.mark.slow
def test_multi_discrete_masks_from_anywhere(script, where, train):
    run = train(
        script,
        *on(script, "multi", where=where),
        "eval.episodes=2",
        "eval.epsilon=0.5",
        export=where == "info",
    )
    assert run.steps[MASK].gather(-1, run.steps["action"] + torch.tensor([0, 3])).all()


@each_script(lambda script: script.off_policy and "discrete" in script.action_kinds)
def test_what_a_network_says_of_an_illegal_action_changes_no_loss(script, train):
    run = train(script, *on(script.name))
    agent, batch = run.parts["agent"], run.parts["replay"].sample(32)
    batch[MASK][:], batch[NEXT_MASK][:] = torch.tensor([True, True, False]).expand(2, 3)
    batch["action"].clamp_(max=1)
    results = []
    for shift in (0, 100):
        copy = deepcopy(agent)
        for name, weight in copy.named_parameters():
            if name.endswith("bias") and weight.shape == (3,):
                weight.data[2] += shift
        results.append(copy.update(batch.clone()))
    assert any(weight.shape == (3,) for weight in agent.parameters())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("script", ["ppo", "a2c", "recurrent_ppo"])
def test_the_update_sees_the_masked_distribution(script, train):
    run = train(script, *on(script), "optim.lr=0")
    uniform = run.steps[MASK].sum(-1).log().mean().item()  # the first policy is all but uniform
    assert np.mean(run.column("train/entropy")) == pytest.approx(uniform, abs=0.03)
    assert script == "a2c" or max(run.column("train/approx_kl")) < 1e-6


def test_discrete_sac_aims_at_a_share_of_the_legal_actions_entropy(train):
    agent = train("discrete_sac", *on("discrete_sac"), "loss.target_entropy_share=0.5").parts[
        "agent"
    ]
    masks = torch.tensor([[True, True, False], [True, False, False]])
    loss = agent.alpha_loss(torch.tensor(1.0), masks)
    assert (loss / agent.log_alpha).item() == pytest.approx(1 - 0.5 * np.log(2) / 2)


def test_a_head_is_the_softmax_over_each_choices_legal_values():
    head, features = refrl.CategoricalHead(4, MultiCategorical([2, 3])), torch.randn(1, 4)
    policy = head(features, torch.tensor([[False, True, True, False, True]]))
    odds = head.linear(features)[0, [3, 5]].softmax(0)
    expected = torch.tensor([[0, 1, 0], [odds[0].item(), 0, odds[1].item()]])
    torch.testing.assert_close(policy.base_dist.probs[0], expected)
    torch.testing.assert_close(policy.entropy()[0], -(odds * odds.log()).sum())


def test_random_actions_are_uniform_among_the_legal_ones():
    masks = np.tile([True, False, True, False, True], (4000, 1))
    drawn = ActionMask("m", np.array([3, 2])).sample(np.random.default_rng(0), masks)
    assert set(drawn[:, 0]) == {0, 2} and (drawn[:, 1] == 1).all()
    assert drawn[:, 0].mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    "given, cause",
    [
        ([0, 2], "must give 3 flags"),
        ([0, 1, 2], "must hold 1 where"),
        ([0, -np.inf, 0], "must hold 1 where"),
        ([0, 0, 0], "allows no action"),
    ],
)
def test_what_is_no_mask_is_refused(given, cause):
    with pytest.raises(refrl.InputError, match=cause):
        ActionMask("m", np.array(3)).checked(given)


def test_refusals_name_their_cause(train, tmp_path, capsys):
    train("ppo", *on("ppo")[:-1], "env.action_mask=legl", status=2)
    assert "Did you mean legal?" in capsys.readouterr().err
    train("ppo", "env=pendulum", "env.action_mask=legal", status=2)
    assert "needs discrete actions" in capsys.readouterr().err
    old = edited(SCRIPTS["ppo"], tmp_path / "old", (', "action_mask"))', "))"))
    train(old, *on("ppo"), status=2)
    assert "this script cannot handle" in capsys.readouterr().err
    careless = edited(
        SCRIPTS["ppo"], tmp_path / "careless", ("(state, action_mask)\n", "(state)\n")
    )
    train(careless, *on("ppo"), status=1)
    assert "which env.action_mask forbids" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.extras
@pytest.mark.parametrize("where", ["info", "observation", "method"])
def test_from_a_run_to_its_policy_its_dataset_and_an_offline_run(
    where, train, tmp_path, monkeypatch
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    run, task = train("dqn", *on("dqn", where=where), export=True), Masked(where=where)
    policy = refrl.load_policy(run.folder)
    for seed in range(20):
        observation, _ = task.reset(seed=seed)
        task.step(policy(observation, None if where == "observation" else task.masks[0]))
    if where != "observation":
        with pytest.raises(refrl.InputError, match="action_mask=mask"):
            policy(observation)
        only = torch.eye(3, dtype=torch.int8)
        assert run.exported()(torch.zeros(3, 2), action_mask=only).tolist() == [-1, 0, 1]
    main(["export", str(run.folder), "--onnx", str(tmp_path / "p.onnx")])
    main(["collect", str(run.folder), "--frames", "98", "--dataset-id", "legal-v0", "--noise", "1"])
    options = [*on("discrete_cql", where=where), "dataset=legal-v0", "collector.total_frames=0"]
    rows = train("discrete_cql", *options, "eval.episodes=3").parts["replay"][:]
    going_on = ~rows["next", "done"][:-1, 0]
    assert not rows[MASK].all() and rows[MASK].gather(1, rows["action"][:, None]).all()
    assert torch.equal(rows[NEXT_MASK][:-1][going_on], rows[MASK][1:][going_on])


def test_a_files_masks_must_allow_its_actions(tmp_path, capsys):
    masks = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 0]])
    arrays = {"observations": np.zeros((3, 2)), "actions": [-1, 0, 0], "rewards": [0, 0, 1]}

    def load(**more):
        np.savez(tmp_path / "d.npz", **arrays, terminals=[0, 0, 1], **more)
        options = [*on("discrete_cql")[:1], "env.kwargs.actions=discrete", "env.action_mask=legal"]
        cfg = harness.compose("discrete_cql", *options, f"dataset={tmp_path / 'd.npz'}")
        return refrl.load_dataset(cfg, discrete=True).transitions

    rows = load(action_masks=masks)
    assert np.array_equal(rows[MASK], masks) and np.array_equal(rows[NEXT_MASK][:2], masks[1:])
    with pytest.raises(refrl.InputError, match="row 0 is one that its mask forbids"):
        load(action_masks=np.roll(masks, -1, 0))
    assert load()[MASK].all() and "holds no action masks" in capsys.readouterr().err
