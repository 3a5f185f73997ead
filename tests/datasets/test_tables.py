"""Logs: tables as people save them, other names for the fields, and Minari's other formats."""

import gymnasium as gym
import minari
import numpy as np
import pyarrow
import pytest
from minari.data_collector import EpisodeBuffer
from minari.dataset._storages import get_storage_keys
from pyarrow import parquet

from refrl.base.errors import InputError
from tests.datasets.test_datasets import NO_TASK, PENDULUM, Rooms, load, private_store, save

__all__ = ["private_store"]
pytestmark = pytest.mark.extras

CLEAN = """cos,sin,speed,torque,reward,terminated,truncated
1,0,0.5,-1.5,-1,False,False
0.5,0.25,1,0.125,-2,True,False
0,1,-3,2,-3.5,False,False
-1,0,2,1,-4,False,True
0.75,0.5,0,0,-5,False,False
0.25,1,4,-2,-6,False,False
"""
NAMES = {"observations": "[cos,sin,speed]", "actions": "torque", "rewards": "reward"}
NAMES |= {"terminals": "terminated", "timeouts": "truncated"}


def named(**names):
    return [f"data.columns.{field}={name}" for field, name in names.items()]


def load_text(folder, text, **names):
    (folder / "log.csv").write_bytes(text.encode())
    return load(folder / "log.csv", PENDULUM, *named(**NAMES | names))


def assert_is_the_log(dataset):
    rows = dataset.transitions
    assert rows["observation"].tolist() == [[1, 0, 0.5], [0.5, 0.25, 1], [0, 1, -3], [0.75, 0.5, 0]]
    assert rows["action"].ravel().tolist() == pytest.approx([-0.75, 0.0625, 1, 0], abs=2e-5)
    assert rows["next", "reward"].ravel().tolist() == [-1, -2, -3.5, -5]
    assert rows["next", "terminated"].ravel().tolist() == [False, True, False, False]
    assert dataset.episode_returns.tolist() == [-3, -7.5, -11]


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "upper case": CLEAN.upper(),
    "ones": CLEAN.replace("True", "1").replace("False", "0"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "title": "Pendulum rig, reward and torque\n\n" + CLEAN,
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "notes": "".join(f'{line},"a, b"\n' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(form, tmp_path):
    assert_is_the_log(load_text(tmp_path, SAVED[form]))


def test_parquet_with_a_list_in_each_cell(tmp_path):
    cells = np.array([line.split(",") for line in SAVED["ones"].splitlines()[1:]], float)
    fields = dict(zip(["actions", "rewards", "done", "timeouts"], cells.T[3:], strict=True))
    table = pyarrow.table(fields | {"observations": cells[:, :3].tolist()})
    parquet.write_table(table, tmp_path / "log.parquet")
    assert_is_the_log(load(tmp_path / "log.parquet", PENDULUM, *named(terminals="done")))


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("-3.5", "", "Row 7, column reward, is blank"),
        ("-3.5", "n/a", "Row 7, column reward, holds 'n/a'"),
        ("-3.5", "inf", "Row 7, column reward, holds 'inf'"),
        ("-3.5", '"-3,500"', "Row 7, column reward: the comma may be"),
        ("-3.5,", "", "Row 7 has 6 cells, and the header 7"),
        ("-3.5,False", "-3.5,2", "Row 7, column terminated, holds '2'"),
        ("speed", "sin", "2 columns named sin"),
        ("torque", "torqe", "nothing named torque. Did you mean torqe"),
    ],
)
def test_a_bad_cell_is_named_as_an_editor_counts_rows(old, new, cause, tmp_path):
    text = "A title\n\n" + CLEAN.replace("\n", "\n\n", 1).replace(old, new)
    with pytest.raises(InputError, match=cause):
        load_text(tmp_path, text)


def test_an_episode_id_stands_in_for_a_flag(tmp_path):
    lines = zip(["run", *"aabbcc"], CLEAN.splitlines(), strict=True)
    text = "".join(f"{name},{line}\n" for name, line in lines)
    assert_is_the_log(load_text(tmp_path, text, episode="run", timeouts="null"))


@pytest.mark.parametrize("suffix", [".npz", ".hdf5"])
def test_arrays_are_renamed_and_an_unused_flag_is_mentioned(suffix, tmp_path, capsys):
    expected = load(save(tmp_path / f"usual{suffix}"), PENDULUM).transitions
    changes = {"timeouts": None, "cut": np.arange(9) == 5, "rewards": None, "r": np.arange(9.0)}
    path = save(tmp_path / f"other{suffix}", **changes)
    renamed = load(path, PENDULUM, *named(rewards="r", timeouts="cut"))
    assert (renamed.transitions == expected).all() and "not used" not in capsys.readouterr().err
    load(path, PENDULUM, *named(rewards="r"))
    assert "has cut, which is not used" in capsys.readouterr().err


@pytest.mark.parametrize("recorded", [True, False])
def test_one_flag_at_the_step_limit_is_a_time_out(recorded, tmp_path):
    changes = {"timeouts": None, "terminals": np.isin(np.arange(9), [2, 4, 7])}
    changes["next_observations"] = np.arange(1, 10.0)[:, None].repeat(3, 1) if recorded else None
    path = save(tmp_path / "log.npz", **changes)
    rows = load(path, PENDULUM, "env.max_episode_steps=3").transitions
    assert rows["observation"][rows["next", "terminated"][:, 0], 0].tolist() == [4]


def test_whole_number_actions_are_continuous_if_the_task_or_the_user_says_so(tmp_path):
    path = save(tmp_path / "log.npz", actions=np.arange(9) % 5 - 2)
    assert load(path, *NO_TASK).spaces.actions.space == gym.spaces.Discrete(5, start=-2)
    for choice in ([PENDULUM], [*NO_TASK, "data.action_low=-2"]):
        actions = load(path, *choice).transitions["action"]
        assert actions[:5, 0].tolist() == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=2e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["Pendulum-v1", "tests.datasets.test_datasets:Rooms"])
def test_minaris_formats_agree(task):
    env = Rooms() if ":" in task else gym.make(task)
    batches = [gym.vector.utils.batch_space(env.observation_space, 4)]
    batches.append(gym.vector.utils.batch_space(env.action_space, 3))
    for space in batches:
        space.seed(0)
    episodes = [
        EpisodeBuffer(
            observations=batches[0].sample(), actions=batches[1].sample(), rewards=[1.0, 2.0, i],
            terminations=[False, False, i < 5], truncations=[False, False, i >= 5],
        )
        for i in range(11)  # the tenth must not be sorted before the second
    ]  # fmt: skip
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    loaded = []
    for kind in get_storage_keys():
        minari.create_dataset_from_buffers(f"{kind}-v0", episodes, data_format=kind, **spaces)
        loaded.append(load(f"{kind}-v0", f"env.name={task}").transitions)
    assert len(loaded) > 1 and all((rows == loaded[0]).all() for rows in loaded)
    assert loaded[0]["next", "reward"][2::3, 0].tolist() == list(range(11))


def test_columns_go_into_a_dict_by_name_or_else_with_a_warning(tmp_path, capsys):
    path, task = tmp_path / "log.csv", "env.name=tests.envs.test_foreign:Unsorted"
    path.write_bytes(b"Goal,Position,x,y,actions,rewards,terminals\n1,0,1,0,1,1,1\n")
    by_name = load(path, task, *named(observations="[Goal,Position]"))
    assert by_name.transitions["observation"].tolist() == [[0, 1]]
    assert "in that order" not in capsys.readouterr().err
    load(path, task, *named(observations="[x,y]"))
    assert "(position: shape (1,), goal: shape (1,)) in that order" in capsys.readouterr().err
