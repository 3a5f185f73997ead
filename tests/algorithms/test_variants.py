"""Methods that a researcher would write in a copy, with public names only."""

import numpy as np
import pytest
import torch

from tests.harness import SCRIPTS, assert_same_run, edited

LAGRANGIAN = (
    (
        "    run.track(env, agent.network, ",
        "    price = torch.zeros(())\n    run.track(env, agent.network, price=price, ",
    ),
    (
        "        rollout = agent.with_advantages(scale_rewards(steps))\n",
        """        cost, priced = steps["next", "info", "cost"], steps.copy()
        price.add_(2 * (cost.mean() - cfg.limit)).clamp_(min=0)
        priced["next", "reward"] = steps["next", "reward"] - price * cost
        rollout = agent.with_advantages(scale_rewards(priced))
""",
    ),
)


@pytest.mark.slow
def test_ppo_with_a_cost_constraint(train, tmp_path):
    script = edited(SCRIPTS["ppo"], tmp_path / "safe", *LAGRANGIAN)
    settings = [
        "env.name=tests.tasks:Costly",
        "env.info_keys=cost",
        "eval.episodes=1",
        "compile=false",
        "collector.total_frames=5120",
        "collector.frames_per_batch=128",
        "logger.interval=1280",
        "optim.epochs=2",
        "optim.lr=3e-3",
    ]
    costs = {}
    for limit in (0.2, 1):
        arguments = [*settings, f"+limit={limit}", f"hydra.run.dir={tmp_path / str(limit)}"]
        outcome = train.exactly(script, arguments, tmp_path / str(limit), export=True)
        action = outcome.steps["action"].clamp(-1, 1)
        torch.testing.assert_close(outcome.steps["next", "info", "cost"], (action + 1) ** 2 / 4)
        per_episode = 2 * outcome.steps["next", "info", "cost"].reshape(4, -1).mean(1)
        assert outcome.column("info/cost") == pytest.approx(per_episode.tolist(), rel=1e-5)
        played = outcome.exported()(torch.tensor([[0.0], [0.5]]))
        assert outcome.column("eval/info/cost") == pytest.approx(
            [((played + 1) ** 2).sum().item() / 4]
        )
        costs[limit] = per_episode[-1].item() / 2
    assert costs[0.2] == pytest.approx(0.2, abs=0.1) and costs[1] > 0.8


def test_a_misspelt_info_key_is_refused(train, capsys):
    arguments = "env.name=tests.tasks:Costly", "env.kwargs=null", "env.info_keys=[costs]"
    train("a2c", *arguments, status=2)
    assert "Did you mean cost?" in capsys.readouterr().err


FRESH = "refrl.Adam(agent.critics.parameters(), 1e-3)"
RESETS = {
    "cleared": "agent.critic_optimizer.state.clear()",
    "reloaded": f"agent.critic_optimizer.load_state_dict({FRESH}.state_dict())",
    "replaced": f"agent.critic_optimizer = {FRESH}",
}


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.slow
def test_sac_with_resets_stays_compiled_and_resumes_exactly(
    train, tmp_path, reset, uncompiled_graphs, capsys
):
    loop = f"""            if run.updates % 2 == 0:
                for layer in agent.critics.modules():
                    if isinstance(layer, nn.Linear):
                        layer.reset_parameters()
                {RESETS[reset]}
        run.advance"""
    norm = ("refrl.descend(self.critic_optimizer,", "norm = refrl.descend(self.critic_optimizer,")
    logged = ('"loss/actor"', '"train/grad_norm": norm,\n            "loss/actor"')
    script = edited(
        SCRIPTS["sac"], tmp_path / "resets", ("        run.advance", loop), norm, logged
    )
    brief = (
        "env=pendulum",
        "optim.utd_ratio=1",
        "collector.init_random_frames=8",
        "collector.total_frames=32",
        "collector.frames_per_batch=1",
    )
    straight, eager = (train(script, *brief, f"compile={each}") for each in ("true", "false"))
    assert straight.summary["updates"] >= 24 and straight.summary["compiled"]
    assert "keeps changing" not in capsys.readouterr().err
    assert straight.column("train/grad_norm") == pytest.approx(
        eager.column("train/grad_norm"), rel=1e-3
    )
    cut = train(script, *brief, stop_at=21)
    assert_same_run(train.resume(script, cut), eager)


def test_a_policy_that_the_agent_has_replaced_is_not_saved_in_silence(train, tmp_path, capsys):
    swap = "        agent.actor = refrl.frozen_copy(agent.actor).requires_grad_()\n"
    swap += "        agent.actor_optimizer = refrl.Adam(agent.actor.parameters(), 1e-3)\n"
    script = edited(
        SCRIPTS["sac"], tmp_path / "x", ("        run.advance", f"{swap}        run.advance")
    )
    train(script, status=1)
    assert "Reset its weights in place" in capsys.readouterr().err


@pytest.mark.slow
def test_dqn_with_a_second_buffer(train, tmp_path):
    """The second keeps the most surprising row of each sample, to be replayed more often."""
    script = edited(
        SCRIPTS["dqn"],
        tmp_path / "surprises",
        (
            "    run.track(env, policy, ",
            """    hard = refrl.make_replay_buffer(env, cfg, name="hard")
    run.track(env, policy, hard=hard, """,
        ),
        (
            "replay.update_tensordict_priority(batch)",
            """hard.extend(batch[batch["td_error"].topk(4).indices])
            update(hard.sample())""",
        ),
    )  # fmt: skip
    brief = "replay_buffer.n_step=3", "optim.utd_ratio=1", "collector.total_frames=64"
    straight = train(script, *brief)
    hard, real = straight.parts["hard"][:], straight.parts["replay"][:]
    assert len(hard) == 4 * straight.summary["updates"] > len(real) == 64
    assert straight.summary["updates"] == train("dqn", *brief).summary["updates"]
    for row in hard[hard["steps_to_next_obs"][:, 0] == 3]:
        (index,) = np.flatnonzero((real["observation"] == row["observation"]).all(1))
        assert (real[int(index)] == row).all()
    assert_same_run(train.resume(script, train(script, *brief, stop_at=48)), straight)
