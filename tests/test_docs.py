"""The examples in the docs, applied and run as they are written."""

import json
import re
import runpy
import shutil

import pytest

from refrl.cli import main
from refrl.tools.report import find_runs
from refrl.tools.report.findings import examine
from tests.conftest import ROOT
from tests.harness import SCRIPTS, Script, each_kind, each_script, identical


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )


def patched(name, page, folder):
    shutil.copytree(SCRIPTS[name].path.parent, folder)
    for block in blocks(page, "diff"):
        header, *lines = block.splitlines(keepends=True)
        path = folder / header.removeprefix("--- ").strip()
        old, new = (
            "".join(line[1:] for line in lines if line[0] in signs) for signs in (" -", " +")
        )
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        assert text.count(old) == 1, old
        path.parent.mkdir(exist_ok=True)
        path.write_text(text.replace(old, new), encoding="utf-8")
    return Script(folder / f"{name}.py")


@pytest.mark.slow
def test_the_tutorial_is_captured_trains_and_resumes_exactly(train, tmp_path, uncompiled_graphs):
    script = patched("sac", "tutorial.md", tmp_path / "curious")
    task = ["env=pendulum", "compile=true", "bonus.lr=0.01"]
    straight = train(script, *task)
    assert straight.summary["compiled"]
    assert straight.column("loss/novelty")[-1] < straight.column("loss/novelty")[0] / 2
    assert min(straight.column("train/bonus")) > 0
    resumed = train.resume(script, train(script, *task, stop_at=64))
    assert identical(resumed.state, straight.state) and resumed.rows == straight.rows


@pytest.mark.extras
def test_the_loss_class_example_is_captured_and_trains(train, tmp_path, uncompiled_graphs):
    run = train(patched("ppo", "torchrl.md", tmp_path / "swapped"), "env=pendulum", "compile=true")
    assert run.summary["compiled"]
    name = "network.actor.0.weight"
    assert not run.weights[name].equal(run.first_weights[name])


@pytest.mark.filterwarnings("ignore")
def test_a_policy_runs_in_a_torchrl_environment(train, tmp_path, monkeypatch):
    train("sac", "env=pendulum", folder=tmp_path / "runs" / "first", export=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(blocks("torchrl.md", "python")[0], encoding="utf-8")
    names = runpy.run_path("example.py")
    rollout = names["rollout"]
    assert rollout["action"].allclose(names["program"](rollout["observation"]), atol=1e-5)
    assert len(rollout) == 200


@each_script(goals=True)
def test_a_copied_folder_runs_unchanged_from_anywhere(script, train, tmp_path, monkeypatch):
    copy = Script(
        shutil.copytree(script.path.parent, tmp_path / "some path" / "my algo") / script.path.name
    )
    monkeypatch.chdir(tmp_path)
    run = train(copy, f"env={script.classic}")
    assert run.summary["status"] == "finished"


@pytest.mark.slow
@each_kind
def test_a_copy_sweeps_and_its_runs_are_scored_and_reported(script, train, tmp_path, capsys):
    copy = Script(shutil.copytree(script.path.parent, tmp_path / "my algo") / script.path.name)
    sweep = tmp_path / "my sweep"
    brief = copy.brief(
        f"env={script.classic}", "eval.episodes=1", "seed=0,1", "env.max_episode_steps=20"
    )
    train.exactly(copy, ["-m", *brief, f"hydra.sweep.dir='{sweep}'"], sweep, export=True)
    (group,) = examine(find_runs([sweep])).groups
    assert [run.seed for run in group.runs] == [0, 1]
    shutil.rmtree(copy.path.parent)
    capsys.readouterr()
    assert not main(["eval", str(sweep / "1"), "--json"])
    assert json.loads(capsys.readouterr().out)["eval_return_mean"] == group.scores[1]


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("sota-implementations/*/*.md")]
    for page in pages:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page} links to {target}"
