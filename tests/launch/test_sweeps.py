"""Sweeps on every launcher, for real, and the reproduction command on top of them."""

import json
import os
import shutil
import signal
import sys
import time
from unittest import mock

import gymnasium
import pytest
import yaml

from refrl.base import catalog
from refrl.base.errors import Interrupted
from tests.conftest import ROOT
from tests.harness import (
    SCRIPTS,
    Outcome,
    compose,
    finish,
    identical,
    launch,
    logged_rows,
    loopback_only,
    posix,
    wait_for,
)

PPO = SCRIPTS["ppo"]
REPRODUCE = ROOT / "scripts" / "reproduce.py"

pytestmark = pytest.mark.slow


def statuses(folder):
    return {
        path.parent.name: json.loads(path.read_bytes())["status"]
        for path in folder.glob("*/summary.json")
    }


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PPO.path.parent, tmp_path / "my algo") / "ppo.py"


def test_a_bad_job_does_not_stop_the_others(train, tmp_path):
    task = [*PPO.on("Faulty", fault="reward,raise,none"), "loss.gamma=7,0.9"]
    train.exactly(PPO, ["-m", *PPO.brief(*task), f"hydra.sweep.dir={tmp_path}"], tmp_path, status=2)
    assert statuses(tmp_path) == {"1": "diverged", "3": "failed", "5": "finished"}


def test_slurm_gets_a_long_time_limit_and_requeues(tmp_path):
    with mock.patch("submitit.AutoExecutor") as executor:
        executor.return_value.map_array.return_value = []
        PPO.module.main(
            ["-m", "hydra/launcher=submitit_slurm", "threads=3", f"hydra.sweep.dir={tmp_path}"]
        )
    assert executor.call_args.kwargs["slurm_max_num_timeout"] == 100
    requested = executor.return_value.update_parameters.call_args.kwargs
    assert (requested["timeout_min"], requested["cpus_per_task"]) == (720, 3)


@pytest.mark.extras
@posix
@pytest.mark.long
def test_joblib_runs_a_copied_folder_with_workers_and_stops_cleanly(copy, train, tmp_path):
    task = ["env=cartpole", "collector.total_frames=1600"]
    sweep = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=swéep"]
    command = [copy, *sweep, *PPO.brief(*task, "seed=0,1")]
    process = launch(*command, cwd=tmp_path)
    wait_for(lambda: all(logged_rows(tmp_path / "swéep" / job) for job in "01"), process)
    process.terminate()
    assert "To continue the sweep" in finish(process, status=130)
    assert "running" not in statuses(tmp_path / "swéep").values()
    assert "sw\\xe9ep" in finish(
        launch(*command, "env.workers=1", cwd=tmp_path, PYTHONIOENCODING="ascii")
    )
    assert identical(Outcome(tmp_path / "swéep" / "1").state, train(PPO, *task, "seed=1").state)


class Stalling(gymnasium.Wrapper):
    """Takes a long time over its steps while a file named `stall` exists."""

    def step(self, action):
        if os.path.exists("stall"):
            time.sleep(0.05)
        return self.env.step(action)


@pytest.mark.extras
@posix
@pytest.mark.long
def test_a_submitit_time_out_saves_requeues_and_resumes_exactly(copy, train, tmp_path):
    task = ["env=cartpole", "collector.total_frames=1600", f"env.wrappers=[{__name__}.Stalling]"]
    (tmp_path / "stall").touch()
    sweep = [
        "-m",
        "hydra/launcher=submitit_local",
        "hydra.launcher.timeout_min=1",
        "hydra.sweep.dir=sweep",
    ]
    process, folder = (
        launch(copy, *sweep, *PPO.brief(*task), cwd=tmp_path),
        tmp_path / "sweep" / "0",
    )
    wait_for(lambda: statuses(folder.parent) == {"0": "interrupted"}, process)
    (tmp_path / "stall").unlink()
    finish(process)
    (log,) = folder.parent.glob(".submitit/*/*_log.out")
    assert "timed-out" in log.read_text(encoding="utf-8") and "Resuming at step" in log.read_text(
        encoding="utf-8"
    )
    straight = train(PPO, *task)
    assert identical(Outcome(folder).state, straight.state)
    assert Outcome(folder).rows == straight.rows


@posix
def test_under_slurm_sigterm_saves_but_does_not_end_the_job(train, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    run = train(
        PPO,
        "env=cartpole",
        watch=lambda run, _: run.frames == 32 and signal.raise_signal(signal.SIGTERM),
    )
    assert run.summary["status"] == "finished"
    assert (run.folder / "checkpoints" / "step_000000000048.pt").exists()


@posix
def test_under_submitits_local_executor_sigterm_saves_and_ends_the_job(train, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "local")
    summary = train(PPO, "env=cartpole", stop_at=32).summary
    assert (summary["status"], summary["step"]) == ("interrupted", 32)


def test_an_interrupted_slurm_sweep_says_that_its_jobs_go_on(train, tmp_path, capsys):
    sweep = ["-m", "hydra/launcher=submitit_slurm", f"hydra.sweep.dir={tmp_path}"]
    with mock.patch("submitit.AutoExecutor") as executor:
        executor.return_value.map_array.side_effect = Interrupted
        train.exactly(PPO, sweep, tmp_path, status=130)
    assert "scancel" in capsys.readouterr().err


RAY_CLUSTER = """
import os, sys, subprocess, ray
from ray.cluster_utils import Cluster
cluster = Cluster()
small = {"object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
cluster.add_node(num_cpus=1, include_dashboard=False, **small)
cluster.add_node(num_cpus=1, **small)
try:
    os.environ["RAY_ADDRESS"] = cluster.address
    status = subprocess.run([sys.executable, *sys.argv[1:]]).returncode
finally:
    cluster.shutdown()
sys.exit(status)
"""


class OnTwoNodes(gymnasium.Wrapper):
    """Notes its Ray node, and waits until a job has started on the other."""

    def __init__(self, env):
        import ray

        super().__init__(env)
        os.makedirs(f"nodes/{ray.get_runtime_context().get_node_id()}", exist_ok=True)
        deadline = time.monotonic() + 300
        while len(os.listdir("nodes")) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="Ray's multi-node test cluster needs Linux")
@pytest.mark.long
def test_a_two_node_ray_cluster_on_loopback(copy, tmp_path):
    if not (isolate := loopback_only()):
        pytest.skip("Ray runs only in a network namespace with nothing but loopback")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    task = PPO.brief("env=cartpole", "seed=0,1", f"env.wrappers=[{__name__}.OnTwoNodes]")
    sweep = [copy, "-m", "hydra/launcher=ray", "hydra.sweep.dir=sweep", *task]
    finish(launch("-c", RAY_CLUSTER, *sweep, cwd=tmp_path, prefix=isolate, **quiet))
    assert statuses(tmp_path / "sweep") == {"0": "finished", "1": "finished"}
    assert len(list(tmp_path.glob("nodes/*"))) == 2


@pytest.mark.parametrize("suite", sorted(path.stem for path in ROOT.glob("scripts/suites/*.yaml")))
def test_a_suite_names_real_scripts_keys_and_tasks(suite):
    import ale_py  # noqa: F401  (registers its ids)

    rows = catalog.load_script(REPRODUCE).load_suite(suite)
    assert len({row.name for row in rows}) == len(rows)
    for row in {(row.script, row.steps, len(row.overrides)): row for row in rows}.values():
        compose(row.script, *row.arguments())
    settings = [override.split("=", 1) for row in rows for override in row.overrides]
    assert all(value in gymnasium.registry for key, value in settings if key == "env.name")
    assert all(value in catalog.task_presets() for key, value in settings if key == "env")


def test_reproduce_skips_the_finished_resumes_the_interrupted_and_reports(train, tmp_path):
    overrides = PPO.brief("env=cartpole", "eval.episodes=1")
    entry = {"script": "ppo", "tasks": ["x"], "steps": 96, "seeds": 3, "steps_per_second": 0.01}
    (tmp_path / "tiny.yaml").write_text(
        yaml.dump([entry | {"overrides": " ".join(overrides)}]), encoding="utf-8"
    )
    row = tmp_path / "out" / "ppo_x"
    finished = train(PPO, *overrides, folder=row / "seed_0").summary
    train(PPO, *overrides, "seed=1", folder=row / "seed_1", stop_at=48)
    output = finish(launch(REPRODUCE, "tiny.yaml", "--out", "out", "--only", "X", cwd=tmp_path))
    assert "No row" in finish(launch(REPRODUCE, "tiny.yaml", "--only", "y", cwd=tmp_path), status=2)
    assert "2 of 3 runs to do" in output and "About 4.0 core-hours" in output
    assert output.count("Resuming at step 48") == 1
    assert Outcome(row / "seed_0").summary == finished
    assert set(statuses(row).values()) == {"finished"}
    assert (tmp_path / "out" / "report" / "report.html").exists()
