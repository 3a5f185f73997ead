"""The commands, and what they leave behind."""

import json
import re
import zipfile
from itertools import product

import imageio
import minari
import numpy as np
import pytest

import refrl
from refrl.cli import main
from tests.harness import SCRIPTS, finish, launch

# All that a user of a trained policy needs.
STANDALONE = """
import json, sys, gymnasium, torch
policy, summary = torch.export.load("policy.pt2").module(), json.load(open("summary.json"))
env, total = gymnasium.make(summary["env"]), 0.0
for i in range(summary["eval_episodes"]):
    observation, done = env.reset(seed=summary["eval_seed"] + i)[0], False
    while not done:
        action = policy(torch.tensor(observation, dtype=torch.float32)[None])[0].detach().numpy()
        observation, reward, terminated, truncated, _ = env.step(action)
        total, done = total + reward, terminated or truncated
assert not {"refrl", "torchrl", "tensordict"} & set(sys.modules)
print(total / summary["eval_episodes"])
"""

pytestmark = [pytest.mark.slow, pytest.mark.extras]


def refused(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        main(list(map(str, arguments)))
    return capsys.readouterr().err


def test_help_and_list_do_not_wait_for_torch(tmp_path):
    code = "import sys, refrl.cli; refrl.cli.main(['list'])\n"
    code += "assert not {'torch', 'hydra'} & set(sys.modules)"
    listing = finish(launch("-c", code, cwd=tmp_path))
    assert all(f"  {name} " in listing for name in [*SCRIPTS, "hopper", "pong"])
    assert "collect" in finish(launch("-m", "refrl", "--help", cwd=tmp_path))


@pytest.mark.parametrize(
    "chosen, spins",
    [({}, "10000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "active"}, None)],
)
def test_idle_threads_yield_unless_the_user_has_chosen(
    chosen, spins, tmp_path, monkeypatch, capsys
):
    script = tmp_path / "spins.py"
    script.write_text("import os\nprint(os.getenv('GOMP_SPINCOUNT'))\nmain = id", encoding="utf-8")
    monkeypatch.setattr("os.environ", dict(chosen))
    main(["train", str(script)])
    assert capsys.readouterr().out.strip() == str(spins)


def test_train_by_name_with_a_new_folder_each_time(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda *_: "one-second")
    for _ in range(2):
        main(["train", "ppo", *SCRIPTS["ppo"].brief("env=cartpole", "eval.episodes=1")])
    assert len(list(tmp_path.glob("outputs/ppo/*/policy.pt2"))) == 2
    score, folder, following = capsys.readouterr().out.splitlines()[-3:]
    assert score.startswith("Score: ") and folder.removeprefix("Run folder: ") in following
    assert "Did you mean sac?" in refused(capsys, "train", "sacc")


@pytest.mark.parametrize("name, task", [("ppo", "hopper"), ("discrete_sac", "cartpole")])
def test_the_policy_file_reproduces_the_score_without_refrl(name, task, train):
    run = train(name, f"env={task}", "eval.episodes=3", export=True)
    printed = finish(launch("-c", STANDALONE, cwd=run.folder)).splitlines()[-1]
    assert float(printed) == pytest.approx(run.summary["eval_return_mean"], rel=1e-6)


def test_eval_repeats_the_score_and_takes_changes(train, capsys, tmp_path):
    run = train("sac", "env=pendulum", "eval.episodes=2", "env.max_episode_steps=20", export=True)

    def evaluate(*arguments):
        capsys.readouterr()
        main(["eval", str(run.folder), "--json", *arguments])
        return json.loads(capsys.readouterr().out)

    same = evaluate()
    assert same["eval_return_mean"] == run.summary["eval_return_mean"]
    assert evaluate("env.kwargs.g=2")["returns"] != same["returns"]
    assert (
        evaluate("--seed", str(same["seed"] + 1), "--episodes", "1")["returns"]
        == same["returns"][1:]
    )

    evaluate("--video", str(tmp_path / "film.mp4"))
    with imageio.get_reader(tmp_path / "film.mp4") as video:
        frames = [np.asarray(frame) for frame in video]
    assert len(frames) == 21 and not np.array_equal(frames[0], frames[-1])

    assert "does not fit the policy" in refused(capsys, "eval", run.folder, "env.name=Acrobot-v1")
    assert "optim.lr" in refused(capsys, "eval", run.folder, "optim.lr=1")
    assert "whole number" in refused(capsys, "eval", run.folder, "--episodes", "0")
    assert "not a run folder" in refused(capsys, "eval", tmp_path)
    (run.folder / "policy.pt2").write_bytes(b"broken")
    assert "damaged" in refused(capsys, "eval", run.folder)


@pytest.mark.parametrize(
    "source, task, learner", [("td3", "pendulum", "cql"), ("ppo", "cartpole", "discrete_iql")]
)
def test_collect_records_a_dataset_that_minari_opens_and_we_learn_from(
    source, task, learner, train, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    run = train(source, f"env={task}", export=True)
    command = [
        "collect",
        str(run.folder),
        "--frames",
        "450",
        "--dataset-id",
        "mine/test-v0",
        "--noise",
        "0.3",
    ]
    main(command)
    dataset = minari.load_dataset("mine/test-v0")
    assert dataset.total_steps == 450
    env, episode = dataset.recover_environment(), dataset[0]
    env.reset(seed=next(iter(dataset.storage.get_episode_metadata([0])))["seed"])
    np.testing.assert_array_equal(
        [env.step(a)[0] for a in episode.actions], episode.observations[1:]
    )
    assert "already exists" in refused(capsys, *command)

    learned = train(learner, "dataset=mine/test-v0", "eval.episodes=1")
    assert (learned.summary["env"], learned.summary["step"]) == (run.summary["env"], 12 + 96)


def test_collect_mixes_the_policies_of_the_last_checkpoints(train, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    kept = ["checkpoint.interval=32", "checkpoint.keep=9"]
    run = train("a2c", "env=pendulum", *kept, export=True)
    command = ["collect", str(run.folder), "--frames", "21", "--dataset-id", "mixed-v0"]
    assert "checkpoint.keep" in refused(capsys, *command, "--checkpoints", "20")
    assert "too few" in refused(capsys, *command, "--checkpoints", "22")
    assert "no --best" in refused(capsys, *command, "--checkpoints", "2", "--best")

    main([*command, "--checkpoints", "2"])
    assert re.search(r"Played by \D*0*64, \D*0*96\n", capsys.readouterr().out)
    episodes = list(minari.load_dataset("mixed-v0"))
    assert [len(episode) for episode in episodes] == [11, 10]
    policies = map(refrl.load_policy, sorted(run.folder.glob("checkpoints/*.pt"))[-2:])
    for (i, episode), (j, policy) in product(enumerate(episodes), enumerate(policies)):
        actions = [policy(observation) for observation in episode.observations[:-1]]
        assert np.allclose(actions, episode.actions, atol=1e-5) == (i == j)


def test_an_environment_named_by_its_class_is_filmed(train, tmp_path):
    name = "env.name=gymnasium.envs.classic_control:CartPoleEnv"
    run = train("ppo", name, "env.max_episode_steps=5", "eval.episodes=1", export=True)
    main(["eval", str(run.folder), "--video", str(tmp_path / "film.gif")])
    assert imageio.v3.imread(tmp_path / "film.gif").shape[1:3] == (400, 600)


def test_a_console_that_prints_only_ascii(train, tmp_path):
    for seed in (0, 1):
        train("ppo", "env=cartpole", "eval.episodes=1", f"seed={seed}")
    report = ["-m", "refrl", "report", ".", "--out", "résumé"]
    assert "r\\xe9sum\\xe9" in finish(launch(*report, cwd=tmp_path, PYTHONIOENCODING="ascii"))


def test_report_reads_real_runs(train, tmp_path):
    for seed in (0, 1):
        train("ppo", "env=cartpole", "eval.episodes=1", f"seed={seed}")
    main(["report", str(tmp_path), "--out", str(tmp_path / "report")])
    assert len((tmp_path / "report" / "scores.csv").read_bytes().splitlines()) == 2


@pytest.mark.parametrize("version, verdict", [("99.0+cpu", "older torch"), ("2.0.1", "is damaged")])
def test_a_policy_from_a_newer_torch_is_not_called_damaged(version, verdict, train, capsys):
    path = train("ppo", "env=cartpole", export=True).folder / "policy.pt2"
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            if name.endswith("/model.json"):
                model = json.loads(content) | {"torch_version": version}
                content = json.dumps(model | {"schema_version": {"major": 99, "minor": 0}})
            archive.writestr(name, content)
    assert verdict in refused(capsys, "eval", path.parent)
