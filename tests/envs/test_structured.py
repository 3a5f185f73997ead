"""Images beside vectors, and float images: from the task to replay, datasets and the exports."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict

import refrl
from refrl.base.seeds import derive_seed
from refrl.cli import main
from tests import harness
from tests.harness import SCRIPTS, assert_same_run, each_script, edited
from tests.tasks import Rig

RIG = "env.name=tests.tasks:Rig"
ACCEPT = ("structured", "float_images")
NAMES = ["far/depth.z", "far/mode", "joints", "wrist"]


def by_hand(raw):
    return {
        "far/depth.z": raw["far"]["depth.z"],
        "far/mode": np.eye(3, dtype=np.float32)[raw["far"]["mode"]],
        "joints": raw["joints"].ravel().astype(np.float32),
        "wrist": raw["wrist"].transpose(2, 0, 1),
    }


def assert_equal(first, second):
    keys = [*second.select("observation", ("next", "observation")).keys(True, True)]
    assert len(keys) == 2 * len(NAMES)
    for key in keys:
        torch.testing.assert_close(first[key], second[key], rtol=0, atol=0)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_parts_keep_their_names_values_and_dtypes(workers):
    options = ["env.frame_stack=2", "collector.frames_per_batch=1", f"env.workers={workers}"]
    cfg = harness.compose("sac", RIG, "device=cpu", *options)
    env = refrl.make_env(cfg, accept=ACCEPT)
    steps = next(iter(refrl.make_collector(env, lambda seen: torch.zeros(*seen.shape, 2), cfg)))
    env.close()
    task = Rig()
    first = by_hand(task.reset(seed=derive_seed(cfg.seed, "env", 0, 0))[0])
    second = by_hand(task.step(task.action_space.low)[0])
    assert list(env.observation_spec.keys()) == NAMES
    for name in NAMES:
        for key, frames in ("observation", first), (("next", "observation"), second):
            expected = torch.from_numpy(np.concatenate([first[name], frames[name]]))
            torch.testing.assert_close(steps[key][name][0, 0], expected, rtol=0, atol=0)
        assert env.observation_spec[name].shape == expected.shape


def test_replay_keeps_each_image_once_and_returns_it_across_the_wrap():
    options = ["env.frame_stack=3", "replay_buffer.size=20", "collector.total_frames=50"]
    options += ["env.num_envs=2", "collector.frames_per_batch=2", "optim.batch_size=4"]
    cfg = harness.compose("sac", RIG, *options)
    env = refrl.make_env(cfg, accept=ACCEPT)
    replay, seen = refrl.make_replay_buffer(env, cfg), []
    for steps in refrl.make_collector(env, lambda _: torch.zeros(2, 2), cfg):
        seen.append((replay.extend(steps), steps[:, 0]))
        for slots, rows in seen[-10:]:
            assert_equal(replay[slots], rows)
    stored = replay.storage
    assert not any(leaf.ndim > 2 for leaf in stored._leaves.values())
    assert [f._frames.shape[1:] for f in stored._frames.values()] == [(1, 32, 32), (3, 9, 8)]


def test_only_uint8_images_are_divided_and_only_vectors_are_normalised():
    env = refrl.make_env(harness.compose("sac", RIG), accept=ACCEPT)
    spec = env.observation_spec
    assert [refrl.make_encoder(spec[name]).brightest for name in NAMES[::3]] == [1, 255]
    normalize, batch = refrl.Normalizer(spec), spec.rand([50])
    batch["joints"] += 100
    normalize.update(batch)
    result = normalize(batch)
    assert result["joints"].mean().abs() < 0.1 < batch["joints"].min()
    assert all(result[name] is batch[name] for name in NAMES[::3])
    assert refrl.make_encoder(spec)(result).shape == (50, 50 + 3 + 4 + 50)


def test_the_encoder_of_a_vector_has_no_weights_and_draws_nothing():
    spec, before = (
        refrl.make_env(harness.compose("sac", "env=pendulum")).observation_spec,
        torch.get_rng_state(),
    )
    encoder = refrl.make_encoder(spec)
    assert not encoder.state_dict() and torch.equal(before, torch.get_rng_state())


@each_script(goals=True)
@pytest.mark.slow
def test_every_script_trains_its_encoders_and_resumes_exactly(script, train):
    options = [*script.on("Rig"), "env.frame_stack=2", "checkpoint.replay=true"]
    options = [each for each in options if script.off_policy or "replay" not in each]
    options.append("network.normalize_observations=true")
    whole = train(script, *options)
    moved = [
        not torch.equal(weight, whole.first_weights[name])
        for name, weight in whole.parts["agent"].named_parameters()
        if "convolutions" in name and "target" not in name
    ]
    assert len(moved) == (16 if "GroupNorm" in script.source else 8) and all(moved)
    assert_same_run(train.resume(script, train(script, *options, stop_at=64)), whole)


@each_script(lambda script: "actor_optimizer" in script.source)
def test_only_the_critics_loss_reaches_the_encoder(script, train):
    run = train(script, *script.on("Rig"))
    agent, encoder = run.parts["agent"], {*map(id, run.parts["agent"].encoder.parameters())}
    for name, optimizer in vars(agent).items():
        if isinstance(optimizer, torch.optim.Optimizer):
            shared = encoder & {*map(id, optimizer.param_groups[0]["params"])}
            assert shared == (encoder if name == "critic_optimizer" else set())


@pytest.mark.parametrize(
    "task, cause",
    [([RIG], "images of floats"), (["env.name=examples.tasks:Signpost"], "inside a Dict")],
)
def test_a_script_that_does_not_accept_them_refuses(task, cause, train, tmp_path, capsys):
    accept = ', accept=("structured", "float_images", "action_mask")'
    train(edited(SCRIPTS["ppo"], tmp_path / "old", (accept, "")), *task, status=2)
    assert cause in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.extras
@pytest.mark.parametrize("kind", ["dict", "tuple"])
def test_the_exports_and_load_policy_act_as_the_agent_does(kind, train, tmp_path):
    import onnxruntime

    options = [f"env.kwargs.kind={kind}", "network.normalize_observations=true"]
    run = train("td3", RIG, *options, export=True)
    raw = Rig(kind=kind).reset(seed=3)[0]
    named = raw if kind == "dict" else dict(zip(("wrist", "joints", "far"), raw, strict=True))
    rename = (
        {"wrist": "_index_0", "joints": "_index_1", "far": "_index_2"} if kind == "tuple" else {}
    )
    parts = {}
    for name, value in by_hand(named).items():
        head, slash, tail = name.partition("/")
        parts[rename.get(head, head) + slash + tail] = torch.from_numpy(value.copy())[None]
    agent = run.parts["agent"]
    unit = agent.actor(agent.encode(TensorDict(parts, [1]))).detach().numpy()[0]
    expected = np.array([0.5, 7.5]) + unit * [0.5, 12.5]
    wrist = rename.get("wrist", "wrist")
    parts[wrist] = parts[wrist].permute(0, 2, 3, 1).contiguous()
    main(["export", str(run.folder), "--onnx", str(tmp_path / "p.onnx")])
    feed = {f"observation/{name}": value.numpy() for name, value in parts.items()}
    for action in (
        refrl.load_policy(run.folder)(raw),
        run.exported()(dict(sorted(parts.items())))[0],
        onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, feed)[0][0],
    ):
        np.testing.assert_allclose(action, expected, atol=1e-4)


def played(count):
    """Episodes of a seeded task, as transitions of stacks of two."""
    task, rows = Rig(), []
    task.action_space.seed(0)
    for seed in range(count):
        raw, ended = task.reset(seed=seed)[0], False
        while not ended:
            action = task.action_space.sample()
            following, reward, terminated, truncated, _ = task.step(action)
            rows.append((raw, action, reward, terminated, truncated, following))
            raw, ended = following, terminated or truncated
    return rows


def save(path, rows):
    before, actions, rewards, terminals, timeouts, after = zip(*rows, strict=True)
    arrays = {"actions": actions, "rewards": rewards, "terminals": terminals, "timeouts": timeouts}
    for field, raws in ("observations", before), ("next_observations", after):
        arrays |= {f"{field}/{name}": [raw[name] for raw in raws] for name in ("wrist", "joints")}
        arrays |= {f"{field}/far/{n}": [raw["far"][n] for raw in raws] for n in ("depth.z", "mode")}
    np.savez(path, **arrays)
    return f"dataset={path}"


@pytest.mark.parametrize("online", [0, 10])
def test_a_files_images_come_back_from_replay_in_stacks(online, tmp_path):
    rows = played(4)
    options = ["env.frame_stack=2", f"collector.total_frames={online}", "device=cpu"]
    cfg = harness.compose("iql", RIG, save(tmp_path / "d.npz", rows), *options)
    data = refrl.load_dataset(cfg)
    replay = refrl.make_replay_buffer(refrl.make_env(cfg, data, accept=ACCEPT), cfg)
    assert sorted(data.transitions["observation"].keys()) == ["far/mode", "joints"]
    for index, (raw, *_, following) in enumerate(rows):
        is_first = index == 0 or any(rows[index - 1][3:5])
        frames = [
            by_hand(each) for each in (raw if is_first else rows[index - 1][0], raw, following)
        ]
        for name in NAMES:
            window = [frame[name] for frame in frames]
            assert np.array_equal(replay[index]["observation", name], np.concatenate(window[:2]))
            assert np.array_equal(
                replay[index]["next", "observation", name], np.concatenate(window[1:])
            )


@pytest.mark.slow
@pytest.mark.parametrize("task", [RIG, "env.name=null"])
def test_offline_training_on_images_resumes_exactly(task, train, tmp_path):
    options = [task, save(tmp_path / "d.npz", played(9)), "collector.total_frames=0"]
    whole = train("iql", *options, "env.frame_stack=2")
    half = train("iql", *options, "env.frame_stack=2", stop_at=8)
    assert_same_run(train.resume("iql", half), whole)
    assert task == RIG or whole.column("held_out/action_error")


@pytest.mark.slow
@pytest.mark.extras
def test_collect_records_images_exactly(train, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari

    run = train("ppo", "env.name=examples.tasks:Signpost", export=True)
    command = ["collect", str(run.folder), "--frames", "10", "--dataset-id", "signs-v0"]
    if minari.__version__ == "0.5.3":  # it would store them as JPEG
        with pytest.raises(SystemExit, match="2"):
            main(command)
        return
    main(command)
    cfg = harness.compose("discrete_iql", "dataset=signs-v0", "env.name=examples.tasks:Signpost")
    film = refrl.load_dataset(cfg).films["observation", "camera"]
    episode = next(iter(minari.load_dataset("signs-v0")))
    assert np.array_equal(
        film.successors[:5].permute(0, 2, 3, 1), episode.observations["camera"][1:]
    )


@pytest.mark.slow
@pytest.mark.extras
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["hdf5", "arrow"])
def test_minaris_own_jpeg_images_are_read_as_it_reads_them(kind, tmp_path):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    images = (np.arange(5)[:, None, None, None] * np.indices((40, 48, 3))[1]).astype(np.uint8)
    spaces = gym.spaces.Box(0, 255, (40, 48, 3), np.uint8), gym.spaces.Discrete(2)
    storage = MinariStorage.new(tmp_path / "data", *spaces, data_format=kind)
    ends = {"terminations": np.arange(4) == 3, "truncations": np.zeros(4, bool)}
    steps = {"observations": images, "actions": np.arange(4) % 2, "rewards": np.ones(4)}
    storage.update_episodes([EpisodeBuffer(**steps, **ends)])
    (episode,) = storage.get_episodes([0])
    cfg = harness.compose("discrete_iql", f"dataset={tmp_path}", "env.name=null", "data.held_out=0")
    film = refrl.load_dataset(cfg, discrete=True).films["observation"]
    assert np.array_equal(film.successors.permute(0, 2, 3, 1), episode["observations"][1:])


class Odd(Rig):
    def __init__(self):
        super().__init__()
        camera = gym.spaces.Box(0, 255, (7, 7, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(camera=camera, v=gym.spaces.Box(0, 1, (2,)))


def test_one_step_of_an_image_with_an_odd_number_of_bytes(train):
    run = train(
        "sac",
        f"env.name={__name__}:Odd",
        "collector.frames_per_batch=1",
        "eval.episodes=1",
        export=True,
    )
    assert run.steps["observation", "v"].shape == (1, 96, 2)
