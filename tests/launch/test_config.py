"""What people type works; what cannot work is refused, briefly and before any training."""

import codecs
import functools
import shutil
import sys
from unittest import mock

import pytest
import torch

from refrl.accelerate.choice import should_compile
from refrl.base import catalog
from refrl.base.settings import flat, values_in
from refrl.launch.keys import allows, read_keys
from tests import harness
from tests.harness import SCRIPTS, Script, Trainer, each_script

compose = functools.partial(harness.compose, through_hydra=True)


@pytest.fixture
def train(tmp_path):
    return Trainer(tmp_path, through_hydra=True)


BAD_INPUT = [
    ("sac", "optim.bach_size=3", ["optim.bach_size", "Did you mean optim.batch_size?"]),
    ("sac", "gamma=0.9", ["Did you mean loss.gamma?"]),
    ("ppo", "replay_buffer.size=10", ["replay_buffer.size is not a key"]),
    ("sac", "env=hoper", ["env=hoper", "Did you mean hopper?"]),
    ("sac", "env=Hopper-v4", ["env.name=ID"]),
    ("sac", "tuned=pendulun", ["Did you mean pendulum?"]),
    ("td3", "preset=publishd", ["Did you mean published?"]),
    ("sac", "env.name=Pendulun-v1", ["env.name", "Did you mean Pendulum-v1?"]),
    ("sac", "env.name=Pendulum-v0", ["Pendulum-v1"]),
    ("sac", "env.name=Hopper-v3", ["env.name=Hopper-v3"]),
    ("sac", "env.name=nowhere:Task-v0", ["no module nowhere"]),
    ("sac", "env.kwargs.gravity=3", ["env.kwargs", "gravity"]),
    ("sac", "env.wrappers=[ClipActon]", ["Did you mean ClipAction?"]),
    ("sac", "env.library=dm_control env.name=cheetah-rnu", ["Did you mean cheetah-run?"]),
    ("dqn", "env.name=ALE/Pong-v5", ["env=atari env.name=ALE/Pong-v5"]),
    ("dqn", "env.name=PongNoFrameskip-v4", ["env=atari"]),
    ("dqn", "env=atari env.name=ALE/Pongg-v5", ["Did you mean ALE/Pong-v5?"]),
    ("ppo", "env.name=tests.tasks:Noise env.kwargs.observations=image_int", ["must be uint8"]),
    ("ppo", "env.name=tests.tasks:Noise env.kwargs.actions=dict", ["action space"]),
    ("sac", "seed=abc", ["seed=abc", "whole number"]),
    ("sac", "seed=1,2", ["add -m"]),
    ("sac", "seed", ["key=value"]),
    ("sac", "optim=3", ["optim is a section"]),
    ("sac", "optim.lr=fast", ["optim.lr=fast"]),
    ("sac", "optim.lr=nan", ["optim.lr"]),
    ("ppo", "optim.anneal_lr=3", ["true or false"]),
    ("sac", "collector.total_frames=-5", ["collector.total_frames=-5"]),
    ("sac", "collector.total_frames=0", ["nothing to do"]),
    ("sac", "collector.total_frames=1.5", ["whole number"]),
    ("sac", "loss.gamma=1.5", ["loss.gamma=1.5", "from 0 to 1"]),
    ("sac", "replay_buffer.size=4", ["optim.batch_size=8", "replay_buffer.size=4"]),
    ("td3", "optim.actor_delay=0", ["optim.actor_delay=0", "a whole number from 1"]),
    ("iql", "loss.expectile=1.5", ["loss.expectile=1.5", "from 0 to 1"]),
    ("sac", "network.hidden_sizes=64", ["[256,256]"]),
    ("ppo", "loss.advantage=td", ["gae or td0"]),
    ("redq", "loss.subset_size=11", ["loss.subset_size"]),
    ("sac", "logger.backend=wandbb", ["Did you mean wandb?"]),
    ("iql", "env=null", ["env.name=null"]),
    ("sac", "logger.project=team/project", ["logger.project"]),
    ("sac", "device=gpu", ["device=gpu", "cuda"]),
    ("sac", "device=cuda:99", ["device=cpu"]),
    ("sac", "init_from=nowhere", ["init_from=nowhere"]),
    ("iql", "dataset=null", ["env=NAME"]),
    ("iql", "dataset=missing.npz", ["missing.npz"]),
    ("iql", "dataset=demo/pendulum env.name=null", ["no simulator"]),
    ("iql", "dataset=demo/cartpole", ["Try discrete_iql"]),
]


@pytest.mark.parametrize("name, overrides, phrases", BAD_INPUT, ids=[case[1] for case in BAD_INPUT])
def test_bad_input_exits_with_2_and_leaves_no_folder(name, overrides, phrases, train, capsys):
    run = train(name, *overrides.split(), status=2)
    message = capsys.readouterr().err
    assert all(phrase in message for phrase in phrases), message
    assert "Traceback" not in message and len(message.splitlines()) <= 3
    assert not run.folder.exists()


@pytest.mark.parametrize(
    "module, overrides, extra",
    [
        ("mujoco", ["env=hopper"], "mujoco"),
        ("ale_py.vector_env", ["env=pong"], "atari"),
        ("dm_control.suite", ["env.library=dm_control"], "dmcontrol"),
        ("tensorboard", ["logger.backend=tensorboard"], "tensorboard"),
        ("imageio_ffmpeg", ["env=cartpole", "eval.video=true", "eval.episodes=1"], "video"),
    ],
)
@pytest.mark.slow
def test_a_missing_extra_comes_with_its_install_command(
    module, overrides, extra, train, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, module, None)
    train("ppo", *overrides, status=2)
    assert f'pip install "refrl[{extra}]"' in capsys.readouterr().err


@pytest.mark.parametrize(
    "name, content",
    [
        ("config.yaml", "mine"),
        ("summary.json", '{"mine": 1}'),
        ("summary.json", '{"format": 1, "step": 5}'),
    ],
)
def test_a_folder_that_is_no_run_is_left_alone(name, content, train, tmp_path):
    (tmp_path / name).write_text(content, encoding="utf-8")
    train("ppo", "env=cartpole", folder=tmp_path, status=2)
    train.exactly(SCRIPTS["ppo"], [f"resume={tmp_path / 'nowhere'}"], tmp_path, status=2)
    kept = {path.name: path.read_text("utf-8") for path in tmp_path.glob("[!.]*")}
    assert kept == {name: content}


@pytest.mark.parametrize("flag", ["--cfg job", "--help"])
def test_a_flag_may_come_before_the_overrides(flag, train, tmp_path, capsys):
    train.exactly(SCRIPTS["sac"], [*flag.split(), "env=hopper", "seed=7"], tmp_path)
    shown = capsys.readouterr().out
    assert "Hopper-v4" in shown and "seed: 7" in shown


def test_a_closed_pipe_is_not_blamed_on_the_run(train, tmp_path, capsys):
    with (
        mock.patch("hydra._internal.hydra.Hydra.app_help", side_effect=BrokenPipeError),
        mock.patch("os.dup2"),
        mock.patch("sys.stdout", sys.__stdout__),
    ):
        train.exactly(SCRIPTS["sac"], ["--help"], tmp_path, status=1)
    assert not capsys.readouterr().err


def test_ordinary_spellings():
    cfg = compose(
        "sac", "collector.total_frames=2e6", "replay_buffer.size=1_000_000", "compile=True",
        "network.hidden_sizes=[1e2, 32]", "env.kwargs.g=9", "logger.group=Zoë's 2nd try",
    )  # fmt: skip
    counts = [cfg.collector.total_frames, cfg.replay_buffer.size, *cfg.network.hidden_sizes]
    assert repr(counts) == "[2000000, 1000000, 100, 32]"
    assert (cfg.compile, cfg.env.kwargs, cfg.logger.group) == (True, {"g": 9}, "Zoë's 2nd try")


def test_a_path_may_have_a_tilde_spaces_and_accents(train, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    ppo, folder = SCRIPTS["ppo"], tmp_path / "mes é=ssais" / "a,b"
    train.exactly(
        ppo, [*ppo.brief("env=cartpole"), "hydra.run.dir=~/mes é=ssais/a,b"], folder, stop_at=16
    )
    assert train.exactly(ppo, ["resume=~/mes é=ssais/a,b"], folder).summary["frames"] == 96


@pytest.fixture
def copy(tmp_path):
    return Script(shutil.copytree(SCRIPTS["sac"].path.parent, tmp_path / "my algo") / "sac.py")


def test_files_saved_on_windows_and_keys_of_the_users_own(copy):
    with copy.config.open("a", encoding="utf-8") as file:
        file.write("\nbonus: # café\n  weight: 1\n  layers: [4]\n")
    for path in copy.path.parent.rglob("*.yaml"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    cfg = compose(copy, "env=pendulum", "bonus.weight=0.5")
    assert cfg.pop("bonus") == {"weight": 0.5, "layers": [4]}
    assert cfg == compose("sac", "env=pendulum")


@pytest.mark.parametrize(
    "file, content, phrase",
    [
        ("tuned/pendulum.yaml", b"optim:\n  lr: 1\n", "@package _global_"),
        ("config.yaml", "seed: 1".encode("utf-16"), "UTF-8"),
        ("config.yaml", b"optim:\n\tlr: 1\n", "line 2"),
    ],
)
def test_a_broken_config_file_is_explained(copy, file, content, phrase, train, capsys):
    (copy.path.parent / file).write_bytes(content)
    train(copy, "env=pendulum", status=2)
    assert phrase in capsys.readouterr().err


@each_script(goals=True)
def test_every_preset_file_takes_effect(script):
    tuned = script.path.parent / script.config.stem.replace("config", "tuned")
    files = [(path, f"env={path.stem}") for path in tuned.glob("*.yaml")]
    files += [(path, f"preset={path.stem}") for path in script.path.parent.glob("preset/*.yaml")]
    for path, choice in files:
        values, cfg = values_in(path), flat(harness.compose(script, choice))
        assert values and values.keys() <= script.defaults.keys(), f"{path} has an unknown key"
        assert {key: cfg[key] for key in values} == values
    if (tuned / "atari.yaml").exists():
        for game in [
            name for name, task in catalog.task_presets().items() if task.startswith("ALE/")
        ]:
            assert values_in(tuned / f"{game}.yaml") == values_in(tuned / "atari.yaml")


@harness.each_kind
def test_naming_a_task_or_tuned_null_brings_no_tuned_values(script):
    for overrides in (["env.name=Other-v0"], [f"env={script.classic}", "tuned=null"]):
        cfg = flat(harness.compose(script, *overrides))
        assert {key for key in cfg if cfg[key] != script.defaults[key]} <= {"env.name", "device"}


def test_start_up_prints_what_a_preset_changed(train, capsys):
    train("sac", "env=pendulum")
    line = next(
        line for line in capsys.readouterr().err.splitlines() if "tuned/pendulum.yaml" in line
    )
    assert "loss.gamma=0.98" in line and "hidden_sizes" not in line  # which the test overrides


@pytest.mark.parametrize(
    "name, preset, on_mujoco", [("a2c", ["preset=openai"], 1e-4), ("ppo", [], 0)]
)
def test_the_entropy_bonus_of_atari_is_not_given_beside_scaled_rewards(name, preset, on_mujoco):
    cfg = compose(name, "env=halfcheetah", *preset)
    assert (cfg.reward.normalize, cfg.loss.entropy_coeff) == (True, on_mujoco)
    assert compose(name, "env=pong").loss.entropy_coeff == 0.01


@pytest.mark.parametrize("task", ["env=pong", "env=cartpole", "preset=openai"])
def test_a2c_keeps_openais_settings_off_its_defaults(task):
    cfg = compose("a2c", task)
    assert (cfg.env.num_envs, cfg.collector.frames_per_batch) == (16, 80)
    assert (cfg.optim.eps, cfg.optim.tensorflow, cfg.loss.advantage) == (1e-5, True, "td1")


def test_td3s_published_warm_up_depends_on_the_task():
    warm_ups = [
        compose("td3", "preset=published", f"env={task}").collector.init_random_frames
        for task in ("halfcheetah", "hopper")
    ]
    assert warm_ups == [10_000, 1000]


@pytest.mark.slow
def test_a_run_uses_the_threads_it_is_given(train):
    train("ppo", "env=cartpole", "threads=2")
    assert torch.get_num_threads() == 2
    train("ppo", "env=cartpole")
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize("first_line", ["# Zoë's settings", "---"])
def test_the_package_line_need_not_come_first(copy, first_line):
    path = copy.path.parent / "tuned" / "pendulum.yaml"
    path.write_bytes(first_line.encode() + b"\n" + path.read_bytes())
    assert compose(copy, "env=pendulum") == compose("sac", "env=pendulum")


def test_the_tests_shortcut_around_hydra_gives_hydras_config():
    overrides = SCRIPTS["td3"].brief("env=hopper", "preset=published", "env.kwargs.a=[1,b]")
    assert harness.compose("td3", *overrides) == compose("td3", *overrides)


def test_a_copy_states_the_limits_of_its_own_keys(copy, train, capsys):
    with copy.config.open("a", encoding="utf-8") as file:
        file.write("\nbonus: {kind: count, width: 4}\n")
    keys = copy.path.with_name("keys.yaml")
    own = "  bonus.kind: count or rnd, or null\n  bonus.width: a whole number from 2 to 8\n"
    keys.write_bytes(codecs.BOM_UTF8 + keys.read_bytes() + own.encode())
    assert compose(copy, "bonus.kind=null", "bonus.width=8e0").bonus == {"kind": None, "width": 8}
    for wrong, phrase in [("bonus.kind=rdn", "Did you mean rnd?"), ("bonus.width=9", "2 to 8")]:
        train(copy, wrong, status=2)
        assert phrase in capsys.readouterr().err
    for mistake, phrase in [("a nuber from 2", "is not a limit"), ("[", "cannot be read")]:
        keys.write_text(f"limits:\n  bonus.width: {mistake}\n", encoding="utf-8")
        train(copy, status=2)
        assert phrase in capsys.readouterr().err


@each_script(quick=SCRIPTS, goals=True)
def test_every_limit_names_a_key_and_every_setting_has_its_old_limit(script):
    folder, shared = script.path.parent, read_keys(catalog.CONFIGS).limits
    limits, before = read_keys(folder).limits, read_keys(folder / "tuned").limits
    known = {
        key for other in SCRIPTS.values() if other.path.parent == folder for key in other.defaults
    }
    assert limits.keys() - shared.keys() <= known
    newer = [("pqn", "reward.scale"), ("crossq", "optim.batch_size")]  # not in refrl 0.1.0
    for key in script.defaults.keys() & before.keys():
        assert limits[key] == before[key] or (script.name, key) in newer
        assert allows(limits[key], script.defaults[key]) or key == "env.name"


@pytest.mark.parametrize(
    "name, overrides, expected",
    [
        ("ppo", ["env=pendulum"], True),
        ("ppo", ["env=cartpole"], False),
        ("a2c", ["env=cartpole"], False),
        ("a2c", ["env.num_envs=1"], True),
        ("sac", ["env=pendulum"], False),
        ("redq", ["env=pendulum"], True),
        ("iql", ["env=pendulum"], True),
    ],
)
def test_auto_compiles_where_the_updates_repay_it(name, overrides, expected, uncompiled_graphs):
    cfg, folder = harness.compose(name, *overrides), SCRIPTS[name].path.parent
    for keys in (read_keys(folder), read_keys(folder / "tuned")):  # the second has no keys.yaml
        assert should_compile(cfg, keys.updates_per_frame(cfg), None) is expected
