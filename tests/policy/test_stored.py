"""The last, the best and a checkpoint's policy: scored, loaded and exported."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

import refrl
from refrl.cli import main
from refrl.envs.observations import Observations
from refrl.policy.space_json import build_space, describe_space, saved_space
from tests.harness import SCRIPTS, assert_same_run, each_script, edited, first_actions
from tests.test_releases import FORMAT_1

EVALUATED = ["env.name=tests.tasks:Costly", "~env.kwargs", "eval.episodes=2", "eval.interval=20"]
SAME_POLICY_AS_ANOTHER = ("a2c", "cql", "ddpg", "discrete_cql", "discrete_iql", "redq")
SCHEDULE = [0.1, 0.9, 0.9, 0.5, 0.2, 0.3]  # the action after each batch; it is paid twice


@pytest.fixture
def scripted(tmp_path, train):
    """A2C, whose policy is set by the schedule instead of learned."""
    fix = f"""        last = [p for p in agent.network.policy_head.mean.parameters()]
        last[0].data.zero_(), last[1].data.fill_({SCHEDULE}[collector.frames // 20 - 1])
        run.advance"""
    script = edited(SCRIPTS["a2c"], tmp_path / "script", ("        run.advance", fix))
    batches = "collector.total_frames=100", "collector.frames_per_batch=20", "env.num_envs=1"

    def run(*overrides, folder="run", **options):
        arguments = [*EVALUATED[::2], EVALUATED[3], *batches, "compile=false", *overrides]
        arguments.append(f"hydra.run.dir={tmp_path / folder}")
        return train.exactly(script, arguments, tmp_path / folder, export=True, **options)

    return run


def scored(capsys, *arguments):
    capsys.readouterr()
    main(["eval", *map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_the_best_policy_and_each_checkpoint_can_be_scored(scripted, capsys):
    outcome = scripted("checkpoint.interval=20", "checkpoint.keep=9")
    summary, folder = outcome.summary, outcome.folder
    assert (summary["best_step"], summary["eval_return_mean"]) == (60, pytest.approx(0.4))
    best = scored(capsys, folder, "--best")
    assert best["eval_return_mean"] == summary["best_return_mean"] == pytest.approx(1.8)
    assert best["seed"] == summary["best_seed"] != summary["eval_seed"]
    checkpoint = folder / "checkpoints" / "step_000000000080.pt"
    assert scored(capsys, checkpoint)["eval_return_mean"] == pytest.approx(1.0)
    assert refrl.load_policy(folder, best=True)([0.0]) == pytest.approx([0.9])

    scripted(folder="cut", stop_at=80)
    (folder.with_name("cut") / "policy_best.pt2").unlink()
    resumed = scripted(folder="cut")
    assert resumed.summary["best_return_mean"] == summary["best_return_mean"]


@pytest.mark.slow
def test_stop_at_finishes_early_and_the_run_can_go_on(scripted, capsys):
    stopped = scripted("eval.stop_at=1.5")
    assert (stopped.summary["status"], stopped.column("step")) == ("finished", [20, 40])
    assert stopped.summary["stopping_return"] == pytest.approx(1.8)
    assert not scripted("eval.stop_at=1.5").batches and "already" in capsys.readouterr().err
    assert_same_run(resumed := scripted(), scripted(folder="straight"))
    assert "stopping_return" not in resumed.summary
    scripted("eval.stop_at=1", "eval.interval=0", folder="blind", status=2)


@pytest.mark.parametrize(
    "task",
    [
        ["env.name=tests.tasks:Film", "env.kwargs.channels_last=true", "env.frame_stack=3"],
        ["env.name=Pendulum-v1", "env.frame_stack=2", "env.max_episode_steps=9"],
        ["env.name=Blackjack-v1"],
    ],
)
@pytest.mark.slow
def test_load_policy_plays_as_the_evaluation_did(tmp_path, task, monkeypatch):
    taken, brief = [], ["collector.total_frames=16", "collector.frames_per_batch=16"]
    result = refrl.train("a2c", *task, *brief, "env.num_envs=1", "eval.episodes=3", folder=tmp_path)
    policy = refrl.load_policy(str(result.folder))
    env, seed = policy.make_env(), json.loads((tmp_path / "summary.json").read_bytes())["eval_seed"]
    for episode in range(3):
        (observation, _), ends = env.reset(seed=seed + episode), ()
        policy.reset()
        while not any(ends):
            action = policy(observation)
            assert env.action_space.contains(action)
            observation, reward, *ends, _ = env.step(action)
            taken.append(reward)
    assert sum(taken) / 3 == pytest.approx(result.score, rel=1e-9)
    with pytest.raises(refrl.InputError, match="takes one observation"):
        policy(np.zeros((5, 3)))


def test_a_space_is_stored_well_enough_to_flatten_alike():
    box, spaces = gym.spaces.Box, gym.spaces
    parts = [spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2]), box(0, 1, (), bool)]
    parts += [spaces.MultiDiscrete([2, 3], start=[1, 0]), box(-5, 5, (2,), np.int32)]
    nested = spaces.Dict([("z", spaces.Tuple(parts)), ("a", box(-1, 1, (2, 2), np.float64))])
    images = [box(0, high, shape, np.uint8) for high in (9, 255) for shape in ((8, 8), (8, 8, 3))]
    for space in (nested, *parts, *images):
        space.seed(0)
        ours, sample = Observations(space), space.sample()
        rebuilt = [build_space(json.loads(json.dumps(describe_space(space))))]
        if isinstance(space, box):  # as format 1 has it
            rebuilt.append(saved_space({"space": str(space), "dtype": np.dtype(ours.dtype).name}))
        for each in rebuilt:
            np.testing.assert_array_equal(
                Observations(each).encode(sample), ours.encode(sample), strict=True
            )


def test_a_released_run_loads_and_its_checkpoint_is_scored(tmp_path, capsys):
    old = shutil.copytree(FORMAT_1 / "run", tmp_path / "old")
    assert scored(capsys, old / "checkpoints" / "step_000000000040.pt") == scored(capsys, old)
    observation, program = (
        np.array([0.6, 0.8, -1.0]),
        torch.export.load(old / "policy.pt2").module(),
    )
    expected = program(torch.tensor(observation).float()[None])[0].numpy()
    assert refrl.load_policy(old)(observation) == expected
    with pytest.raises(refrl.InputError, match="has no best policy"):
        refrl.load_policy(old, best=True)


def assert_onnx_agrees(folder, tmp_path):
    import onnxruntime

    main(["export", str(folder), "--onnx", str(file := tmp_path / "policy.onnx")])
    session = onnxruntime.InferenceSession(file)
    given = json.loads(session.get_modelmeta().custom_metadata_map["policy.json"])["input"]
    batch = np.random.default_rng(1).uniform(0, 2, (3, *given["shape"][1:])).astype(given["dtype"])
    policy, feed = torch.export.load(folder / "policy.pt2").module(), {"observation": batch}
    if hasattr(policy, "initial_memory"):
        feed["memory"] = policy.initial_memory.repeat(3, 1, 1).numpy()
    expected = first_actions(policy, torch.from_numpy(batch)).numpy()
    np.testing.assert_allclose(session.run(["action"], feed)[0], expected, atol=1e-5)
    assert str(FORMAT_1.parents[2]).encode() not in file.read_bytes()


@pytest.mark.extras
@each_script(lambda script: script.name not in SAME_POLICY_AS_ANOTHER)
@pytest.mark.slow
def test_onnx_of_every_kind_of_policy(train, script, tmp_path):
    assert_onnx_agrees(
        train(script, *script.on("Noise"), "eval.episodes=1", export=True).folder, tmp_path
    )


@pytest.mark.extras
@pytest.mark.slow
def test_onnx_of_images_and_of_a_released_run(train, tmp_path):
    task = "env.name=tests.tasks:Film", "env.kwargs.channels_last=true", "env.frame_stack=2"
    assert_onnx_agrees(train("ppo", *task, "eval.episodes=1", export=True).folder, tmp_path)
    if torch.__version__ >= "2.13":  # which saved it
        assert_onnx_agrees(FORMAT_1 / "run", tmp_path)


@pytest.mark.extras
@pytest.mark.slow
def test_a_wrong_onnx_model_is_not_written(train, tmp_path, monkeypatch, capsys):
    import onnxruntime

    folder = train("td3", "env=pendulum", export=True).folder
    (out := tmp_path / "out").mkdir()
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [run(*given)[0] + 0.01])
    with pytest.raises(SystemExit, match="1"):
        main(["export", str(folder), "--onnx", str(out / "policy.onnx")])
    assert "is not the policy" in capsys.readouterr().err and not any(out.iterdir())
