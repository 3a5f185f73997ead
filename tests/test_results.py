"""The measured curves in results/, and the tables that the docs make of them."""

import csv
import importlib
import sys

import pytest

from refrl.base.errors import InputError
from refrl.base.run_folder import read_config
from refrl.tools.report.published import Published
from tests.conftest import ROOT
from tests.harness import compose


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("publish_results")


def test_the_docs_show_what_was_measured(publish):
    finished = publish.finished_rows()
    assert {row.name for row, _ in finished} == {p.name for p in publish.RESULTS.glob("*/")}
    for row, runs in finished:
        assert [(run.seed, run.budget) for run in runs] == [
            (seed, row.steps) for seed in range(row.seeds)
        ]
    for page, text in publish.sections(finished).items():
        assert publish.GENERATED.findall(page.read_text(encoding="utf-8")) == [text], page


@pytest.mark.parametrize(
    "mean, std, expected", [(14, 2, False), (14.1, 2, True), (14.1, None, True), (18, 6, False)]
)
def test_falling_short_is_two_pooled_deviations(publish, mean, std, expected):
    theirs = Published(mean, std, 3, "", "", "", "")
    assert publish.falls_short([8, 10, 12], theirs) is expected


@pytest.mark.parametrize(
    "scores, expected",
    [([], ""), ([-0.04], "0.0"), ([8, 12.5, 17], "12.5 ± 4.5"), ([998, 1000, 1002], "1,000 ± 2")],
)
def test_only_small_scores_have_a_decimal(publish, scores, expected):
    assert publish.spread(scores) == expected


def test_a_kept_curve_has_every_evaluation_and_mean_training_returns(publish, tmp_path):
    rows = [f"{step},{step / 10},{-step if step == 15 else ''},{step}" for step in range(1, 1001)]
    (tmp_path / "metrics.csv").write_text("\n".join([",".join(publish.COLUMNS), *rows]), "utf-8")
    for name in ("summary.json", "config.yaml"):
        (tmp_path / name).touch()
    publish.keep_run(tmp_path, tmp_path / "kept", 1000)
    _, *kept = csv.reader((tmp_path / "kept" / "metrics.csv").read_text("utf-8").splitlines())
    assert len(kept) == 101
    assert kept[:2] == [["10", "1.0", "", "5.5"], ["15", "1.5", "-15.0", "13.0"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script, task, expected",
    [
        ("a2c", "cartpole", {"n_envs": 16, "n_steps": 5, "gae_lambda": 1, "vf_coef": 0.5}),
        ("ppo", "hopper", {"n_steps": 2048, "n_epochs": 10, "gae_lambda": 0.95, "vf_coef": 0.25}),
        # The RL Zoo's values, which the preset has in other units.
        ("dqn", "mountaincar", {"gradient_steps": 8, "exploration_fraction": 0.2, "gamma": 0.98}),
        ("sac", "hopper", {"gradient_steps": 1, "batch_size": 256, "tau": 0.005}),
    ],
)
def test_a_peer_gets_the_settings_of_the_run(publish, script, task, expected):
    peer = importlib.import_module("peers.score_sb3")
    model = peer.make_model(script, compose(script, f"env={task}"))
    assert {name: getattr(model, name) for name in expected} == expected


def test_a_peer_takes_a_run_of_the_first_release(publish):
    cfg = read_config(ROOT / "results" / "dqn_cartpole-v1" / "seed_0")
    assert "normalize_observations" not in cfg.network
    cfg.collector.total_frames, cfg.eval.episodes = 10, 1
    assert 8 <= importlib.import_module("peers.score_sb3").train_and_score("dqn", cfg) <= 500


@pytest.mark.slow
def test_a_peer_names_the_settings_that_it_did_not_get(publish, train, monkeypatch, capsys):
    script = importlib.import_module("score_peer")
    monkeypatch.setattr(script, "install", lambda _: None)
    monkeypatch.setattr(script, "python_of", lambda _: sys.executable)
    script.score(train("dqn", "env=cartpole", "eval.episodes=1").folder, [0])
    left, score = capsys.readouterr().out.splitlines()[-2:]
    assert "replay_buffer.n_step=3" in left and "loss.double=true" in left
    assert "optim.lr" not in left and "replay_buffer.prioritized" not in left
    assert 8 <= float(score.split()[-1]) <= 500

    other_task = train("dqn", "env=cartpole", "env.max_episode_steps=10")
    with pytest.raises(InputError, match=r"env\.max_episode_steps=10, eval\.episodes=0"):
        script.score(other_task.folder, [0])
