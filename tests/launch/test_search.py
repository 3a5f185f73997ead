"""`hydra/sweeper=optuna`."""

import json
import shlex

import pytest

from tests.harness import SCRIPTS, Outcome

pytestmark = pytest.mark.extras
A2C = SCRIPTS["a2c"]


@pytest.fixture
def search(tmp_path):
    def search(*overrides, trials=3):
        sweeper = ["-m", "hydra/sweeper=optuna", f"hydra.sweeper.n_trials={trials}"]
        arguments = A2C.brief("env=pendulum", "eval.episodes=1", *overrides)
        A2C.module.main([*sweeper, *arguments, f"hydra.sweep.dir={tmp_path / 'sweep'}"])
        return json.loads((tmp_path / "sweep" / "search.json").read_text(encoding="utf-8"))

    return search


@pytest.mark.slow
def test_it_outlives_a_divergence_and_prints_a_command_that_repeats_the_best(
    search, capsys, tmp_path
):
    ranges = "optim.lr=1e30,0.01", "loss.entropy_coeff=tag(log,interval(1e-3,0.1))"
    trials = search(*ranges, trials=4)
    assert {trial["score"] is None for trial in trials} == {True, False}
    assert all((trial["score"] is None) == ("1e+30" in str(trial)) for trial in trials)
    words = shlex.split(capsys.readouterr().out.splitlines()[-2])
    A2C.module.main([*words[words.index("a2c") + 1 :], f"hydra.run.dir={tmp_path / 'again'}"])
    best = max(trial["score"] for trial in trials if trial["score"] is not None)
    assert Outcome(tmp_path / "again").summary["eval_return_mean"] == best
    assert search(*ranges, trials=5)[:4] == trials
    assert "already finished" in capsys.readouterr().err


@pytest.mark.slow
def test_it_maximises(search, monkeypatch):
    monkeypatch.setattr("refrl.launch.job.Job.__call__", lambda _, cfg: -abs(cfg.loss.gamma - 0.8))
    monkeypatch.setattr("refrl.launch.search.Search.validate_batch_is_legal", lambda *_: None)
    errors = [-trial["score"] for trial in search("loss.gamma=interval(0,1)", trials=20)]
    assert sorted(errors[10:])[5] < 0.15  # at random, the median is 0.3


@pytest.mark.slow
def test_it_runs_trials_side_by_side(search, monkeypatch):
    monkeypatch.chdir(A2C.path.parents[2])  # the workers import tests.tasks
    trials = search(
        "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "optim.lr=1e30,0.01", trials=4
    )
    assert {trial["score"] is None for trial in trials} == {True, False}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("loss.gamma=interval(2,3)", "loss.gamma"),
        ("optim.lrr=interval(0,1)", "optim.lr"),
        ("optim.lr=tag(log,interval(0,1))", "optim.lr"),
        ("seed=range(9)", "luck"),
        ("seed=1", "nothing to search"),
    ],
)
@pytest.mark.slow
def test_a_bad_setting_ends_it(search, capsys, tmp_path, override, cause):
    with pytest.raises(SystemExit, match="2"):
        search(override)
    assert cause in capsys.readouterr().err and not (tmp_path / "sweep" / "1").exists()
