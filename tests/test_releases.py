"""What users stored or copied with a release still works. The figures are that release's."""

import json
import pickle
import shutil

import minari
import numpy as np
import pytest
import torch

import refrl
from refrl.cli import main
from tests.conftest import ROOT
from tests.harness import Outcome, Script

FORMAT_1 = ROOT / "tests" / "fixtures" / "format_1"
UNBROKEN_RUNS_LAST_LAYER = [-0.22706349, 0.04781583, -0.01989068, -0.32103133]
UNBROKEN_RUNS_LAST_LAYER += [0.2325945, -0.15266877, 0.19164602, 0.04893335]


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "old")


def score(folder, capsys):
    capsys.readouterr()
    main(["eval", str(folder), "--json"])
    return json.loads(capsys.readouterr().out)["eval_return_mean"]


def test_an_interrupted_run_scores_resumes_and_is_reported_with_a_new_seed(old, train, capsys):
    assert score(old / "run", capsys) == pytest.approx(-158.94621, rel=1e-5)
    run = train.resume("td3", Outcome(old / "run"), export=True)
    assert run.steps.numel() == 24 and run.summary["status"] == "finished"
    assert run.weights["actor.0.2.weight"][0].tolist() == pytest.approx(
        UNBROKEN_RUNS_LAST_LAYER, abs=1e-6
    )
    assert run.column("loss/critic") == pytest.approx([224.526177, 215.56263, 220.205207], rel=1e-5)
    assert run.column("train/return") == pytest.approx([-145.705093, -149.914161], rel=1e-5)
    assert score(run.folder, capsys) == pytest.approx(-157.741084, rel=1e-5)


def test_a_copied_folder_trains_as_it_did_and_joins_its_old_runs_in_a_report(old, train):
    copy = Script(old / "my_td3" / "td3.py")
    train.resume(copy, Outcome(old / "run"))
    settings = """env=pendulum compile=false network.hidden_sizes=[8] optim.batch_size=8
        collector.total_frames=64 collector.init_random_frames=16 replay_buffer.n_step=2
        replay_buffer.prioritized=true env.max_episode_steps=25 eval.episodes=2 eval.interval=32"""
    arguments = [*settings.split(), "device=cpu", f"hydra.run.dir={old / 'new'}"]
    run = train.exactly(copy, arguments, old / "new")
    assert run.weights["actor.0.2.weight"][0].tolist() == pytest.approx(
        UNBROKEN_RUNS_LAST_LAYER, abs=1e-6
    )
    main(["report", str(old), "--out", str(old / "report")])
    assert len((old / "report" / "scores.csv").read_bytes().splitlines()) == 2  # one group


@pytest.mark.parametrize("wrong", ["optim.actor_delay=0", "loss.tau=2", "exploration.sigma=-1"])
def test_a_copied_folder_keeps_its_checks(wrong, old, train, capsys):
    train(Script(old / "my_td3" / "td3.py"), wrong, status=2)
    assert f"{wrong} is not valid" in capsys.readouterr().err


def test_a_recorded_dataset_loads_and_rebuilds_its_task(old, train):
    task = ["env.name=gymnasium.envs.classic_control:PendulumEnv", "env.max_episode_steps=25"]
    run = train("iql", f"dataset={old / 'dataset'}", *task, "collector.total_frames=0")
    assert len(run.parts["replay"]) == 50
    assert run.summary["dataset_return"] == pytest.approx((-117.585274 - 2.440585) / 2)

    dataset = minari.MinariDataset(old / "dataset" / "data")
    env, episode = dataset.recover_environment(), dataset[0]
    env.reset(seed=next(iter(dataset.storage.get_episode_metadata([0])))["seed"])
    replayed = [env.step(action)[0] for action in episode.actions]
    np.testing.assert_allclose(replayed, episode.observations[1:], atol=1e-5)


def test_a_slurm_job_that_was_queued_finds_its_script(old, monkeypatch):
    monkeypatch.chdir(old)  # so that it is put back
    reload = pickle.loads(b"crefrl.job\n_reload\n.")
    script = old / "my_td3" / "td3.py"
    assert reload("main", script, script.with_name("config.yaml"), old).script == script


def test_a2cs_optimiser_goes_on_in_the_form_that_it_was_saved_with():
    weight = torch.zeros((), requires_grad=True)
    group = {"lr": torch.tensor(1.0), "decay": 1.0, "eps": 3.0, "centered": False, "params": [0]}
    optimizer = refrl.RMSprop([weight], 1.0, 1.0, 3.0, eps_outside=True)  # today's default
    saved = {"state": {0: {"square": torch.tensor(1.0)}}, "param_groups": [group]}
    optimizer.load_state_dict(saved)
    refrl.descend(optimizer, weight.clone())
    assert weight.item() == -0.5  # 1 / sqrt(1 + 3)
