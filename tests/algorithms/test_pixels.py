"""Images: a user's own, and Atari."""

import json

import numpy as np
import pytest
import torch

import refrl
from refrl.envs.episodes import episodes_in
from tests.harness import SCRIPTS, compose, each_script

has_atari_network = each_script(lambda script: "ImageEncoder" in script.source)

pytestmark = pytest.mark.slow


@each_script(lambda script: script.name in ("ppo", "a2c", "dqn", "discrete_sac", "recurrent_ppo"))
def test_learns_a_small_pixel_task(script, train):
    slower = ["optim.lr=1e-3", f"collector.total_frames={700 if script.off_policy else 4000}"]
    run = train(
        script, *script.on("Aim", actions="discrete", image="true"), *script.learning(), *slower
    )
    assert run.summary["eval_return_mean"] == 1


@pytest.mark.parametrize(
    "kind, shape",
    [("image_first", [6, 40, 44]), ("image_last", [12, 10, 6]), ("image_grey", [2, 12, 10])],
)
def test_the_exported_policy_takes_images_in_the_environments_layout(kind, shape, train):
    ppo = SCRIPTS["ppo"]
    run = train(
        ppo,
        *ppo.on("Noise", observations=kind),
        "env.frame_stack=2",
        "eval.episodes=1",
        export=True,
    )
    description = json.loads((run.folder / "policy.json").read_text(encoding="utf-8"))["input"]
    assert (description["shape"], description["dtype"]) == ([None, *shape], "uint8")
    seen = run.steps["observation"][0, :5]
    raw = seen.permute(0, 2, 3, 1).contiguous() if kind == "image_last" else seen
    expected = run.parts["env"].spaces.actions.decode(run.parts["policy"](seen).detach().numpy())
    np.testing.assert_allclose(run.exported()(raw), expected, atol=1e-4)


@pytest.mark.extras
@has_atari_network
def test_runs_on_pong_and_resumes_with_a_new_game(script, train, capsys):
    short = ["env=pong", "env.num_envs=2", "eval.episodes=1", "eval.max_episode_steps=100"]
    run = train.resume(script, train(script, *short, stop_at=48), export=True)
    notices = capsys.readouterr().err
    assert "a new episode begins" in notices
    assert ("buffer was not saved" in notices) == script.off_policy
    assert run.summary["status"] == "finished"
    assert run.steps["observation"].shape == (2, 24, 4, 84, 84)
    assert run.steps["is_init"][:, 0].all()
    layers = [each for each in run.parts["policy"].modules() if "Norm" not in type(each).__name__]
    trained = sum(p.numel() for layer in layers for p in layer.parameters(recurse=False))
    assert trained in (1_687_206, 1_687_206 + 513)  # the network of Mnih et al., with a value head


@pytest.mark.extras
def test_atari_learns_from_clipped_lives_but_logs_whole_games():
    cfg = compose(
        "ppo",
        "env=atari",
        "env.name=ALE/SpaceInvaders-v5",
        "env.num_envs=1",
        "collector.frames_per_batch=1200",
    )
    env, generator = refrl.make_env(cfg), torch.Generator().manual_seed(0)
    steps = next(
        iter(refrl.make_collector(env, lambda _: torch.randint(6, (1,), generator=generator), cfg))
    )[0]
    score, length, *_ = episodes_in(steps)[0].tolist()
    game = steps[: int(length)]
    hits = game["next", "reward"].sum()
    assert game["next", "reward"].max() == 1
    assert score % 5 == 0 and score >= 5 * hits > 0  # an invader is worth 5 to 30
    assert game["next", "terminated"].sum() == 3 and game["next", "terminated"][-1]  # three lives
    goes_on = ~steps["next", "done"][:-1, 0]
    assert torch.equal(
        steps["next", "observation"][:-1][goes_on], steps["observation"][1:][goes_on]
    )


def test_bf16_changes_only_the_rounding(train):
    dqn = SCRIPTS["dqn"]
    exact, rounded = (train(dqn, *dqn.on("Film"), f"precision={kind}") for kind in ("fp32", "bf16"))
    assert rounded.column("loss/critic") != exact.column("loss/critic")
    assert rounded.column("loss/critic") == pytest.approx(exact.column("loss/critic"), rel=0.02)
