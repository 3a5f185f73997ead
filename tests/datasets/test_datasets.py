"""Offline data: what each kind of dataset becomes, and what is refused."""

import json
import shutil
import sys
import tracemalloc
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from refrl.base.errors import InputError
from refrl.datasets import demo, transitions
from refrl.datasets.load import load_dataset
from refrl.datasets.minari_writer import Episode, check_new_id, write_dataset
from refrl.envs import build_single

pytestmark = pytest.mark.extras

TASK = {"kwargs": {}, "library": "gymnasium", "wrappers": [], "max_episode_steps": None}
PENDULUM = "env.name=Pendulum-v1"
NO_TASK = ("env.name=null", "data.held_out=0")


class Rooms(gym.Env):
    """Dict observations whose keys are not in alphabetical order."""

    observation_space = spaces.Dict(
        OrderedDict(
            where=spaces.Box(-9, 9, (2,), np.float64),
            room=spaces.Discrete(3, start=1),
            doors=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
        )
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


class Screen(Rooms):
    observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


@pytest.fixture(autouse=True)
def private_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("REFRL_CACHE", str(tmp_path / "cache"))

    def offline(dataset_id, force_download):
        raise ConnectionError("no route")

    monkeypatch.setattr(minari, "download_dataset", offline)


def config(dataset, *overrides):
    base = {
        "dataset": dataset and str(dataset),
        "seed": 0,
        "env": {**TASK, "name": "auto", "frame_stack": 1},
        "reward": {"densify": False, "densify_discount": 1.0},
        "data": {"held_out": 0.1, "action_low": None, "action_high": None},
    }
    cfg = OmegaConf.merge(base, OmegaConf.from_dotlist(list(overrides)))
    OmegaConf.set_struct(cfg, True)
    return cfg


def load(dataset, *overrides, **kwargs):
    return load_dataset(config(dataset, *overrides), **kwargs)


def save(path, **changes):
    """Three episodes of three steps: terminated, timed out, unfinished. Row i observes i."""
    observations = np.arange(9.0)[:, None].repeat(3, axis=1)
    arrays = {
        "observations": observations,
        "next_observations": observations + np.tile([1, 1, 0.5], 3)[:, None],
        "actions": np.linspace(-2, 2, 9)[:, None],
        "rewards": np.arange(9.0),
        "terminals": np.arange(9) == 2,
        "timeouts": np.arange(9) == 5,
        "infos/goal": np.zeros(4),
    }
    arrays = {key: value for key, value in (arrays | changes).items() if value is not None}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def rows(steps, *key):
    return steps[key].flatten().nonzero().flatten().tolist()


def first(steps, *key):
    return steps[key][:, 0].tolist()


def record(dataset_id="test/data-v0", lengths=(3, 3, 3), **task):
    """Write a Minari dataset whose first episode terminates and whose second times out."""
    task = TASK | {"name": "Pendulum-v1"} | task
    episodes = []
    with build_single(task) as env:
        env.action_space.seed(0)
        for seed, length in enumerate(lengths):
            start, _ = env.reset(seed=seed)
            actions = [env.action_space.sample() for _ in range(length)]
            observations, rewards, *_ = zip(*map(env.step, actions), strict=True)
            last = np.arange(length) == length - 1
            ends = last & (seed == 0), last & (seed == 1)
            episodes.append(Episode(seed, [start, *observations], actions, rewards, *ends))
        return write_dataset(dataset_id, env, task, iter(episodes)), episodes


def edit_metadata(folder, spec=None, **changes):
    """By default the dataset then looks like one that Minari itself recorded."""
    path = folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text(encoding="utf-8")) | {"refrl_env": None} | changes
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | (spec or {}))
    path.write_text(json.dumps(metadata), encoding="utf-8")


@pytest.mark.parametrize("suffix", [".npz", ".hdf5"])
@pytest.mark.parametrize(("dtype", "shape"), [(bool, (9,)), (int, (9, 1)), (float, (9, 1))])
def test_file_becomes_transitions(tmp_path, suffix, dtype, shape):
    flags = {"terminals": np.arange(9) == 2, "timeouts": np.arange(9) == 5}
    flags = {key: value.astype(dtype).reshape(shape) for key, value in flags.items()}
    dataset = load(save(tmp_path / f"a{suffix}", **flags), PENDULUM)
    steps = dataset.transitions
    assert {key: (value.dtype, value.shape) for key, value in steps.items(True, True)} == {
        "observation": (torch.float32, (9, 3)),
        "action": (torch.float32, (9, 1)),
        "is_init": (torch.bool, (9, 1)),
        ("next", "observation"): (torch.float32, (9, 3)),
        ("next", "reward"): (torch.float32, (9, 1)),
        ("next", "terminated"): (torch.bool, (9, 1)),
        ("next", "truncated"): (torch.bool, (9, 1)),
        ("next", "done"): (torch.bool, (9, 1)),
    }
    assert steps.is_contiguous() and dataset.held_out is None
    assert first(steps, "next", "observation") == [1, 2, 2.5, 4, 5, 5.5, 7, 8, 8.5]
    assert rows(steps, "is_init") == [0, 3, 6]
    assert rows(steps, "next", "terminated") == [2]
    assert rows(steps, "next", "truncated") == [5, 8]
    assert rows(steps, "next", "done") == [2, 5, 8]
    expected = np.linspace(-1, 1, 9).clip(-0.99999, 0.99999)
    assert first(steps, "action") == pytest.approx(expected, abs=1e-7)
    assert dataset.describe().endswith(": 9 transitions, 3 episodes, return 12.0 +- 7.3")


def test_rows_without_a_next_observation_are_dropped_after_their_reward_counts(tmp_path):
    path = save(tmp_path / "a.npz", next_observations=None)
    dataset = load(path, PENDULUM, "reward.densify=true")
    steps = dataset.transitions
    assert first(steps, "observation") == [0, 1, 2, 3, 4, 6, 7]
    assert first(steps, "next", "observation") == [1, 2, 2, 4, 5, 7, 8]
    assert first(steps, "next", "reward") == [3, 3, 2, 12, 9, 21, 15]
    assert rows(steps, "next", "truncated") == [4, 6]
    assert dataset.episode_returns.tolist() == [3, 12, 21]


def test_a_jump_in_the_observations_ends_an_episode(tmp_path):
    steps = load(save(tmp_path / "a.npz", timeouts=None), PENDULUM).transitions
    assert rows(steps, "next", "truncated") == [5, 8]


def test_step_limit_stands_in_for_timeouts(tmp_path, capsys):
    count = 450
    path = save(
        tmp_path / "a.npz",
        observations=np.zeros((count, 3)),
        actions=np.zeros(count),
        rewards=np.ones(count),
        terminals=np.isin(np.arange(count), [9, 209]),
        next_observations=None,
        timeouts=None,
    )
    dataset = load(path, PENDULUM)
    assert dataset.episode_returns.tolist() == [10, 200, 200, 40]
    assert rows(dataset.transitions, "next", "terminated") == [9]
    assert "limit of 200 steps" in capsys.readouterr().err


@pytest.mark.parametrize(("terminals", "expected"), [([2, 5, 8], [2]), ([2, 5], [2, 5])])
def test_timeouts_are_not_terminals_when_all_are_marked_so(tmp_path, terminals, expected):
    index = np.arange(9)
    flags = {"terminals": np.isin(index, terminals), "timeouts": np.isin(index, [5, 8])}
    steps = load(save(tmp_path / "a.npz", **flags), PENDULUM).transitions
    assert rows(steps, "next", "terminated") == expected


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    episodes=st.lists(st.tuples(st.integers(1, 9), st.booleans()), max_size=5),
    recorded=st.booleans(),
    stack=st.integers(1, 4),
    discount=st.sampled_from([0.1, 0.5, 1.0]),
)
def test_transitions_equal_a_plain_loop(tmp_path_factory, episodes, recorded, stack, discount):
    stored, expected = [], []
    for length, terminal in [*episodes, (2, False)]:
        frames = [100 * len(stored) + step for step in range(length + 1)]
        seen = [frames[0]] * (stack - 1) + frames[:-1] + [frames[-1 if recorded else -2]]
        kept = length if recorded or terminal else length - 1
        for step in range(length):
            last = step == length - 1
            ends = last and terminal, last and not terminal
            stored.append((frames[step], frames[step + 1], step + 1, *ends))
            to_go = sum(discount**ahead * (step + ahead + 1) for ahead in range(length - step))
            stacks = *seen[step : step + stack], *seen[step + 1 : step + stack + 1]
            if step < kept:
                expected.append([*stacks, to_go, step == 0, ends[0], step == kept - 1])
    observations, following, rewards, terminals, timeouts = np.array(stored).T
    path = save(
        tmp_path_factory.mktemp("loop") / "a.npz",
        observations=observations,
        next_observations=following if recorded else None,
        actions=rewards,
        rewards=rewards,
        terminals=terminals,
        timeouts=timeouts,
    )
    options = f"env.frame_stack={stack}", f"reward.densify_discount={discount}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transitions, "STACK_BLOCK", 5)
        patch.setattr("refrl.datasets.densify.BLOCK", 4)
        steps = load(path, *NO_TASK, "reward.densify=true", *options).transitions
    after = steps["next"]
    parts = [steps["observation"], after["observation"], after["reward"], steps["is_init"]]
    found = torch.cat([*parts, after["terminated"], after["done"]], dim=1)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminals": None, "terminal": np.zeros(9)}, "no array named terminals. Did you mean"),
        ({"rewards": np.zeros(8)}, "differ in length.*rewards 8"),
        ({"rewards": np.zeros((9, 2))}, r"rewards has shape \(9, 2\)"),
        ({"rewards": np.zeros(0)}, "rewards has no rows"),
        ({"rewards": np.where(np.arange(9) == 4, np.nan, 0)}, "rewards holds a NaN.*row 4"),
        ({"observations": np.full((9, 3), 1e300)}, "observations holds a NaN or infinite"),
        ({"terminals": np.full(9, 0.5)}, "terminals must hold only 0 and 1"),
        ({"observations": np.array([{}] * 9)}, "observations holds object"),
        ({"next_observations": np.zeros((9, 4))}, "next_observations must have the shape"),
        ({"observations": np.zeros((9, 4)), "next_observations": None}, r"\(4,\).*\(3,\)"),
        ({"actions": np.zeros((9, 2))}, "actions have size 2"),
        ({"actions": np.linspace(0, 2.1, 9)}, r"row 8, \[2.1\], is outside"),
        (
            {"next_observations": None, "timeouts": np.ones(9), "terminals": np.zeros(9)},
            "no transitions",
        ),
    ],
)
def test_bad_arrays_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"bad\.npz: .*{message}"):
        load(save(tmp_path / "bad.npz", **changes), PENDULUM)


@pytest.mark.parametrize("action", [2, -1, 0.5])
def test_bad_discrete_actions_are_refused(tmp_path, action):
    arrays = {"observations": np.zeros((9, 4)), "actions": np.full(9, action)}
    with pytest.raises(InputError, match=r"outside Discrete\(2\)"):
        load(save(tmp_path / "a.npz", next_observations=None, **arrays), "env.name=CartPole-v1")


def test_an_action_past_a_bound_by_rounding_is_clipped(tmp_path):
    steps = load(save(tmp_path / "a.npz", actions=np.full(9, 2.00001)), PENDULUM).transitions
    assert steps["action"].max() == np.float32(1 - 1e-5)


@pytest.mark.parametrize("name", ["cut.npz", "cut.hdf5"])
def test_truncated_file_is_refused(tmp_path, name):
    path = save(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"{name} cannot be read; it may be truncated"):
        load(path, PENDULUM)


@pytest.mark.parametrize(
    ("dataset", "overrides", "message"),
    [
        ("a.npz", [], "env.name=ID.*env.name=null"),
        ("b.npz", [], "no such file"),
        ("demo/pendulm", [], "Did you mean demo/pendulum"),
        (".", [], "not a dataset of a known kind"),
        ("a.npz", [PENDULUM, "data.action_low=0"], "only with env.name=null"),
        ("a.npz", ["env.name=null", "data.held_out=1"], "below 1"),
        ("a.npz", [*NO_TASK, "data.action_low=[0,1]"], "a list of 1"),
        ("a.npz", [*NO_TASK, "data.action_low=3"], "above the highest"),
        ("a.npz", [*NO_TASK, "data.action_low=-1"], "row 0.*outside"),
    ],
)
def test_bad_settings_are_refused(tmp_path, monkeypatch, dataset, overrides, message):
    monkeypatch.chdir(save(tmp_path / "a.npz").parent)
    with pytest.raises(InputError, match=message):
        load(dataset, *overrides)


def test_no_dataset():
    assert load(None, PENDULUM) is None


def test_fingerprint_follows_the_content(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(save(tmp_path / "a.npz").parent))
    same, other = save(tmp_path / "b.hdf5"), save(tmp_path / "c.npz", rewards=np.ones(9))
    prints = [load(path, PENDULUM).fingerprints for path in ("~/a.npz", same, other)]
    assert prints[0] == prints[1] != prints[2]


def test_only_d4rl_names_have_d4rl_scores(tmp_path):
    dataset = load(save(tmp_path / "hopper_medium_replay-v2.hdf5"), *NO_TASK)
    assert dataset.normalized_score(1607.0138475) == ("d4rl", pytest.approx(50))
    assert load(save(tmp_path / "hopper_mine.hdf5"), *NO_TASK).normalized_score(1) is None


def test_spaces_come_from_the_data(tmp_path, capsys):
    path = save(tmp_path / "a.npz")
    assert load(path, *NO_TASK).spaces.actions.space == spaces.Box(-2, 2, (1,))
    assert "shape (3,). Actions: Box(-2.0, 2.0" in capsys.readouterr().err
    steps = load(path, *NO_TASK, "data.action_low=-4", "data.action_high=[4]").transitions
    assert first(steps, "action") == np.linspace(-0.5, 0.5, 9).tolist()


@pytest.mark.parametrize(
    ("dtype", "discrete", "space"),
    [
        (np.int8, False, spaces.Discrete(3, start=1)),
        (float, True, spaces.Discrete(3, start=1)),
        (float, False, spaces.Box(1, 3, (1,))),
    ],
)
def test_whole_actions_are_discrete(tmp_path, dtype, discrete, space):
    path = save(tmp_path / "a.npz", actions=np.array([1, 2, 3] * 3, dtype)[:, None])
    dataset = load(path, *NO_TASK, discrete=discrete)
    assert dataset.spaces.actions.space == space
    if isinstance(space, spaces.Discrete):
        assert dataset.transitions["action"].tolist() == [0, 1, 2] * 3


def test_whole_episodes_are_held_out(tmp_path):
    path, starts = save(tmp_path / "a.npz"), set()
    for seed in range(6):
        dataset = load(path, "env.name=null", f"seed={seed}")
        held, kept = first(dataset.held_out, "observation"), dataset.transitions
        assert held in ([0, 1, 2], [3, 4, 5], [6, 7, 8])
        assert first(kept, "observation") == [row for row in range(9) if row not in held]
        assert first(dataset.held_out, "next", "observation")[-1] == held[-1] + 0.5
        assert rows(kept, "next", "done") == [2, 5]
        starts.add(held[0])
    assert len(starts) > 1


def test_the_tail_of_a_single_episode_is_held_out(tmp_path):
    path = save(tmp_path / "a.npz", terminals=np.zeros(9), timeouts=None, next_observations=None)
    dataset = load(path, "env.name=null", "data.held_out=0.25")
    assert first(dataset.transitions, "next", "observation") == [1, 2, 3, 4, 5, 6]
    assert rows(dataset.transitions, "next", "truncated") == [5]
    assert first(dataset.held_out, "next", "observation") == [7, 8]


def test_a_group_of_arrays_flattens_in_the_order_of_the_task(tmp_path):
    parts = {"room": [2] * 9, "where": [[7, 8]] * 9}
    parts |= {"doors/_index_0": [[1, 0]] * 9, "doors/_index_1": [[0, 1]] * 9}
    arrays = {f"observations/{key}": np.array(value) for key, value in parts.items()}
    arrays |= {"observations": None, "next_observations": None, "actions": np.zeros(9, int)}
    steps = load(save(tmp_path / "a.hdf5", **arrays), f"env.name={__name__}:Rooms").transitions
    assert steps["observation"][0].tolist() == [7, 8, 0, 1, 0, 0, 1, 1, 0, 0, 0, 1]


@pytest.mark.parametrize("suffix", [".npz", ".hdf5"])
def test_loading_takes_under_twice_the_size_of_the_arrays(tmp_path, suffix):
    count = 100_000
    arrays = {
        "observations": np.zeros((count, 17), np.float32),
        "actions": np.zeros((count, 6), np.float32),
        "rewards": np.zeros(count, np.float32),
        "terminals": np.zeros(count, bool),
        "timeouts": np.arange(count) % 1000 == 999,
    }
    cfg = config(save(tmp_path / f"a{suffix}", next_observations=None, **arrays), "env.name=null")
    tracemalloc.start()
    try:
        load_dataset(cfg)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * sum(array.nbytes for array in arrays.values())


@pytest.mark.parametrize("name", [f"{__name__}:Rooms", "null"])
def test_minari_dict_observations_flatten_as_the_environments(name):
    _, episodes = record(name=f"{__name__}:Rooms")
    dataset = load("test/data-v0", f"env.name={name}", "data.held_out=0")
    steps = dataset.transitions
    flat = np.array(
        [[spaces.flatten(Rooms.observation_space, o) for o in e.observations] for e in episodes],
        np.float32,
    )
    np.testing.assert_array_equal(steps["observation"], np.concatenate(flat[:, :-1]))
    np.testing.assert_array_equal(steps["next", "observation"], np.concatenate(flat[:, 1:]))
    assert steps["action"].tolist() == [a + 1 for episode in episodes for a in episode.actions]
    assert rows(steps, "next", "terminated") == [2]
    assert rows(steps, "next", "truncated") == [5, 8]
    assert dataset.spaces.observations.space.keys() == Rooms.observation_space.keys()
    assert dataset.normalized_score(1) is None


@pytest.mark.parametrize("by_refrl", [True, False])
def test_the_task_comes_from_the_metadata(by_refrl):
    wrappers = [{"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": 2}]
    folder, _ = record(kwargs={"g": 9.0}, max_episode_steps=50, wrappers=wrappers)
    if not by_refrl:
        edit_metadata(folder)
    for dataset in ("test/data-v0", folder, folder / "data", folder / "data" / "main_data.hdf5"):
        cfg = config(dataset)
        assert load_dataset(cfg).transitions["observation"].shape == (9, 6)
        assert (cfg.env.name, cfg.env.max_episode_steps) == ("Pendulum-v1", 50)
        assert cfg.env.kwargs == {"g": 9.0} and cfg.env.wrappers[0].stack_size == 2
    settled = cfg.copy()
    load_dataset(cfg)
    assert cfg == settled
    with pytest.raises(InputError, match=r"from Pendulum-v1, but env\.name is CartPole-v1"):
        load(folder, "env.name=CartPole-v1")
    with pytest.raises(InputError, match=r"recorded with g=9\.0"):
        load(folder, "env.kwargs.g=5")


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ({"id": "planted:Task-v0"}, "env.name=planted:Task-v0"),
        ({"id": "Task-v0", "entry_point": "planted.envs:Task"}, "env.name=planted:Task-v0"),
        ({"additional_wrappers": [{"entry_point": "planted:W", "kwargs": {}}]}, "env.wrappers"),
        ({"kwargs": {"g": "${seed}"}}, "env.name=null"),
    ],
)
def test_nothing_that_the_metadata_names_is_imported(tmp_path, monkeypatch, spec, remedy):
    (tmp_path / "planted.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    folder, _ = record()
    edit_metadata(folder, spec, observation_space=None, action_space=None)
    with pytest.raises(InputError, match=remedy):
        load(folder)
    assert load(folder, *NO_TASK).transitions["observation"].shape == (9, 3)
    assert "planted" not in sys.modules


def test_minari_scores_are_labelled_as_such():
    folder, _ = record("hopper-medium-v2")
    assert load(folder).normalized_score(0) is None
    edit_metadata(folder, ref_min_score=-100, ref_max_score=300)
    assert load(folder).normalized_score(0) == ("minari", 25)


def test_minari_episode_that_lacks_its_last_observation():
    folder, episodes = record()
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        file["episode_1/observations"].resize(3, axis=0)
    steps = load(folder).transitions
    assert rows(steps, "next", "done") == [2, 4, 7]
    np.testing.assert_array_equal(steps["next", "observation"][4], episodes[1].observations[2])


def test_damaged_minari_datasets_are_refused():
    folder, _ = record()
    main_data = folder / "data" / "main_data.hdf5"
    edit_metadata(folder, total_steps=10)
    with pytest.raises(InputError, match="do not add up to the 10 steps"):
        load(folder)
    with h5py.File(main_data, "a") as file:
        file["episode_1/rewards"][1] = np.nan
    with pytest.raises(InputError, match=r"episode_1/rewards holds a NaN.*row 1"):
        load(folder)
    main_data.write_bytes(main_data.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"main_data\.hdf5 cannot be read"):
        load(folder)
    (folder / "data" / "metadata.json").write_text("{", encoding="utf-8")
    with pytest.raises(InputError, match=r"metadata\.json is not Minari's metadata"):
        load(folder)


def test_download_happens_once_and_replaces_a_broken_one(monkeypatch):
    folder, _ = record()
    target, calls = folder.with_name("remote-v0"), []

    def download(dataset_id, force_download):
        calls.append((dataset_id, force_download))
        shutil.copytree(folder, target, dirs_exist_ok=True)

    monkeypatch.setattr(minari, "download_dataset", download)
    assert len(load("test/remote-v0").transitions) == len(load("test/remote-v0").transitions) == 9
    (target / "data" / "main_data.hdf5").unlink()
    assert len(load("test/remote-v0").transitions) == 9
    assert calls == [("test/remote-v0", False), ("test/remote-v0", True)]


def test_failed_download():
    record()
    with pytest.raises(InputError, match=r"test/date-v0.*no route.*Did you mean test/data-v0"):
        load("test/date-v0")


@pytest.mark.filterwarnings("error", "ignore:`product` is deprecated")  # in Minari 0.5.3
@pytest.mark.parametrize(
    "task",
    [
        {"kwargs": {"g": 3.0}},
        {"wrappers": [f"{__name__}.Doubled"]},
        {"name": f"{__name__}:Screen", "max_episode_steps": 5},
    ],
)
def test_minari_opens_and_replays_what_is_written(task):
    if "name" in task and minari.__version__ == "0.5.3":
        with pytest.raises(InputError, match="lossy JPEG"):
            record(**task)
        return
    _, episodes = record("group/task/b-v0", **task)
    dataset = minari.load_dataset("group/task/b-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, 9)
    assert list(minari.list_local_datasets()) == ["group/task/b-v0"]
    np.testing.assert_array_equal(dataset[1].observations, episodes[1].observations)
    with dataset.recover_environment() as env:
        env.reset(seed=1)
        observation, reward, *_ = env.step(dataset[1].actions[0])
    np.testing.assert_array_equal(observation, dataset[1].observations[1])
    assert reward == dataset[1].rewards[0]


def test_minari_images_are_read_unless_they_would_be_stored_with_loss():
    if minari.__version__ == "0.5.3":
        with pytest.raises(InputError, match="lossy JPEG"):
            record(name=f"{__name__}:Screen")
    else:
        data = load(record(name=f"{__name__}:Screen")[0], "env.name=null")
        assert len(data.films["observation"].successors) == len(data.transitions)


def test_ids_that_cannot_be_written():
    record()
    with pytest.raises(InputError, match="already exists"):
        check_new_id("test/data-v0")
    for dataset_id in ("data", "../data-v0", "/tmp/data-v0", "a b-v0", "x/data-v0", ""):
        with pytest.raises(InputError, match="not a Minari id"):
            check_new_id(dataset_id)


def test_an_interrupted_recording_leaves_nothing(tmp_path):
    def episodes():
        yield Episode(0, np.zeros((2, 3)), np.zeros((1, 1)), [0], [True], [False])
        raise KeyboardInterrupt

    with gym.make("Pendulum-v1") as env, pytest.raises(KeyboardInterrupt):
        write_dataset("test/data-v0", env, TASK, episodes())
    assert list((tmp_path / "minari").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "task", "bad", "good"),
    [("demo/pendulum", "Pendulum-v1", -1400, -1300), ("demo/cartpole", "CartPole-v1", 150, 400)],
)
def test_demo_is_mostly_bad_and_made_once(tmp_path, monkeypatch, capsys, name, task, bad, good):
    monkeypatch.setattr(demo, "TRANSITIONS", 4000)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(demo.open_demo, [name] * 3))
    cfg = config(name)
    dataset = load_dataset(cfg)
    assert cfg.env.name == task and capsys.readouterr().err.count("Making") == 1
    assert np.median(dataset.episode_returns) < bad < good < dataset.episode_returns.max()
    (path,) = (tmp_path / "cache").rglob("*.npz")
    path.write_bytes(b"damaged")
    assert load(name).fingerprints == dataset.fingerprints
