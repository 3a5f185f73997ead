"""A run that was stopped goes on as if it never had been."""

import contextlib
import errno
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
import torch
from filelock import FileLock

from refrl.accelerate.choice import can_run_own_product
from refrl.run.checkpoint import Checkpoints
from tests.harness import (
    SCRIPTS,
    Outcome,
    assert_same_run,
    each_script,
    edited,
    finish,
    launch,
    logged_rows,
    posix,
    wait_for,
)

SAC, PPO = SCRIPTS["sac"], SCRIPTS["ppo"]
EVERYTHING = {
    "replay_buffer.prioritized": "true",
    "replay_buffer.n_step": 3,
    "replay_buffer.size": 50,
    "reward.densify": "true",
    "exploration.theta": 0.15,
    "loss.lagrange_threshold": 1,
    "env.num_envs": 2,
    "env.frame_stack": 2,
    "eval.episodes": 1,
    "eval.interval": 32,
    "logger.interval": 40,
}

pytestmark = pytest.mark.slow


@each_script(goals=True)
def test_two_stops_leave_no_trace(script, train):
    task = [*script.on("Noise"), *script.only_known(EVERYTHING)]
    task += ["replay_buffer.n_step=1", "reward.densify=false"] * script.needs_goals
    run = train(script, *task, stop_at=16)  # in the warm-up
    assert (run.summary["status"], run.summary["frames"]) == ("interrupted", 16)
    run = train.resume(script, run, stop_at=64)  # just before an evaluation
    assert_same_run(train.resume(script, run), train(script, *task))


@each_script(lambda script: script.offline)
def test_stops_in_the_offline_and_in_the_online_phase(script, train):
    task = [
        f"env={script.classic}",
        "replay_buffer.prioritized=true",
        "replay_buffer.n_step=2",
        "env.num_envs=2",
    ]
    run = train.resume(script, train(script, *task, stop_at=3), stop_at=60)
    assert_same_run(train.resume(script, run), train(script, *task))
    assert Checkpoints(run.folder).files()[-1].stat().st_size < 1e6, "the dataset is not saved"


def test_images_resume_exactly_if_replay_is_saved(train):
    dqn = SCRIPTS["dqn"]
    task = [*dqn.on("Film"), "env.frame_stack=3", "checkpoint.replay=true", "replay_buffer.size=40"]
    assert_same_run(train.resume(dqn, train(dqn, *task, stop_at=64)), train(dqn, *task))


def test_a_mujoco_episode_is_restored_in_a_moved_folder(train, tmp_path):
    run = train(PPO, "env=hopper", stop_at=48)
    moved = Outcome(run.folder.rename(tmp_path / "Zoë's runs, (1)"))
    assert_same_run(train.resume(PPO, moved), train(PPO, "env=hopper"))


def test_an_unknown_environment_is_not_replayed_unless_asked(train, capsys):
    run = train(PPO, *PPO.on("Noise", length=0), "env.restore=auto", stop_at=48)
    assert train.resume(PPO, run).steps["is_init"][0, 0]
    assert "a new episode begins" in capsys.readouterr().err


def test_a_raised_budget_goes_on_seamlessly_and_says_so(train, capsys):
    task = ["env=pendulum", "eval.episodes=1", "eval.interval=48"]
    run = train.resume(SAC, train(SAC, *task), "collector.total_frames=192")
    assert "Schedules are recomputed" in capsys.readouterr().err
    assert_same_run(run, train(SAC, *task, "collector.total_frames=192"))


def test_a_raised_budget_stretches_the_schedule(train):
    run = train.resume(PPO, train(PPO, "env.name=Pendulum-v1"), "collector.total_frames=160")
    assert run.parts["agent"].optimizer.param_groups[0]["lr"] == pytest.approx(3e-4 * 16 / 160)


@pytest.mark.parametrize(
    "change",
    ["seed=1", "optim.lr=0.1", "env=hopper", "env.kwargs.g=3", "collector.total_frames=20"],
)
def test_a_contradiction_is_refused_by_name_and_nothing_is_touched(change, train, capsys):
    run = train(SAC, "env=pendulum", stop_at=48)
    before = {path: path.read_bytes() for path in run.folder.rglob("*.*") if path.name != ".lock"}
    capsys.readouterr()
    train.resume(SAC, run, change, status=2)
    assert change.partition("=")[0] in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_same_command_continues_and_another_is_refused(train, capsys):
    run = train(SAC, "env=pendulum", stop_at=48)
    train(SAC, "env=pendulum", "seed=3", folder=run.folder, status=2)
    train("td3", "env=pendulum", folder=run.folder, status=2)
    assert "holds a different run: seed was 0, now 3" in capsys.readouterr().err
    assert train(SAC, "env=pendulum", folder=run.folder).steps.numel() == 48
    assert train(SAC, "env=pendulum", folder=run.folder).batches == []
    assert_same_run(run, train(SAC, "env=pendulum"))


def test_an_edited_script_gets_a_warning_and_both_versions_are_kept(train, tmp_path, capsys):
    run = train(SAC, "env=pendulum", stop_at=48)
    train.resume(edited(SAC, tmp_path / "copy", ("0.5 * (", "0.4 * (")), run)
    assert "sac.py has been edited" in capsys.readouterr().err
    assert (run.folder / "sac.py").read_text(encoding="utf-8") == SAC.source
    assert "0.4 * (" in (run.folder / "sac.1.py").read_text(encoding="utf-8")


def test_a_forgotten_parameter_is_an_error_at_the_first_checkpoint(train, tmp_path, capsys):
    extra = "    extra = nn.Linear(2, 5)\n"
    extra += "    refrl.descend(refrl.Adam(extra.parameters(), 0.1), extra.bias.sum())\n"
    script = edited(SAC, tmp_path / "copy", ("    run.track(", extra + "    run.track("))
    train(script, "env=pendulum", status=1)
    assert "not tracked, of shapes [[5, 2], [5]]" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(damage, train, capsys):
    task = ["env=pendulum", "checkpoint.interval=16"]
    run = train(SAC, *task, stop_at=80)
    older, newest = Checkpoints(run.folder).files()
    content = bytearray(newest.read_bytes())
    weight = run.weights["actor.net.2.weight"].numpy().tobytes()
    content[content.index(weight) + 5] ^= 1
    newest.write_bytes({"cut": content[:5000], "flip": content, "empty": b""}[damage])
    with (run.folder / "metrics.csv").open("a", encoding="utf-8") as file:
        file.write("96,0.12")  # a line that a kill has torn
    assert_same_run(train.resume(SAC, run), train(SAC, *task))
    assert "Resuming at step 64" in capsys.readouterr().err
    assert older.name == "step_000000000064.pt"


class Payload:
    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_cannot_run_code(train, tmp_path):
    run, payload = train(SAC, "env=pendulum", "checkpoint.keep=1", stop_at=48), Payload()
    payload.path = str(tmp_path / "executed")
    torch.save({"format": 1, "parts": payload}, Checkpoints(run.folder).files()[-1])
    train.resume(SAC, run, status=2)
    assert not os.path.exists(payload.path)


def test_a_full_disk_keeps_the_last_checkpoint(train, monkeypatch, capsys):
    def fill_disk(run, parts):
        def fail(_):
            raise OSError(errno.ENOSPC, "No space left on device")

        if run.frames == 48:
            monkeypatch.setattr(os, "fsync", fail)

    run = train(SAC, "env=pendulum", "checkpoint.interval=16", watch=fill_disk, status=1)
    monkeypatch.undo()
    message = capsys.readouterr().err
    assert "No space left" in message and "Traceback" not in message
    assert_same_run(train.resume(SAC, run), train(SAC, "env=pendulum"))


@pytest.mark.parametrize("change", ["replace", "unlink"])
def test_a_save_waits_for_a_reader_on_windows(change, train, monkeypatch):
    original, refused = getattr(Path, change), set()

    def refuse_once(path, *args, **kwargs):
        if path.name.endswith(".pt" if change == "unlink" else ".partial") and path not in refused:
            refused.add(path)
            raise PermissionError
        return original(path, *args, **kwargs)

    monkeypatch.setattr("refrl.base.files.READER_SECONDS", 5)
    monkeypatch.setattr(Path, change, refuse_once)
    run = train(SAC, "env=pendulum", "checkpoint.interval=32", "checkpoint.keep=1")
    assert len(refused) >= 3 and run.summary["status"] == "finished"
    assert len(Checkpoints(run.folder).files()) == 1


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_divergence_names_its_cause_and_keeps_the_last_good_files(fault, train, capsys):
    run = train(
        SAC,
        *SAC.on("Faulty", fault=fault, after=70),
        "checkpoint.interval=16",
        status=1,
        export=True,
    )
    assert f"the {fault} is not finite at frame 70" in capsys.readouterr().err
    assert (run.summary["status"], run.summary["step"]) == ("diverged", 64)
    assert run.exported()(torch.zeros(1, 3)).isfinite().all()
    assert all(tensor.isfinite().all() for tensor in run.state.values())


def test_a_users_exception_keeps_its_traceback(train, capsys):
    assert train(SAC, *SAC.on("Faulty"), status=1).summary["status"] == "failed"
    message = capsys.readouterr().err
    assert "tasks.py" in message and "ZeroDivisionError: the user's own bug" in message


def test_init_from_takes_weights_and_statistics_and_names_the_rest(train, capsys):
    source = train(PPO, *PPO.on("Noise", observations="far"))
    task = [*PPO.on("Noise", observations="far", actions="discrete"), "optim.lr=0", "seed=1"]
    run = train(PPO, *task, f"init_from={source.folder}")
    seen = capsys.readouterr().err
    assert "start afresh: agent.network.policy_head.linear.weight" in seen
    assert "no place here: agent.network.policy_head.log_std" in seen
    assert torch.equal(
        run.weights["network.actor.0.weight"], source.weights["network.actor.0.weight"]
    )
    assert run.weights["network.normalize.count"] == pytest.approx(2 * 96, abs=0.01)
    train(SAC, *SAC.on("Noise"), f"init_from={source.folder}", status=2)


@posix
@pytest.mark.parametrize("name, stop", [("ppo", "SIGINT"), ("iql", "SIGTERM")])
def test_real_signals_and_a_kill_in_real_processes(name, stop, train, tmp_path):
    script, folder = SCRIPTS[name], tmp_path / "run"
    budget = {
        "ppo": "collector.total_frames=1600",
        "iql": "optim.gradient_steps=400",
    }
    task = ["env=pendulum", budget[name], "checkpoint.interval=48"]
    command = [script.path, *script.brief(*task), f"hydra.run.dir={folder}"]

    process = launch(*command, cwd=tmp_path)
    wait_for(lambda: logged_rows(folder) > 4, process)
    os.killpg(process.pid, signal.SIGSTOP)
    train(script, *task, folder=folder, status=2)  # a second process on a live run
    os.killpg(process.pid, getattr(signal, stop))
    os.killpg(process.pid, signal.SIGCONT)
    assert f"train {name} resume=run" in finish(process, status=130)
    stopped_at = logged_rows(folder)

    process = launch("-m", "refrl", "train", name, "resume=run", cwd=tmp_path)
    wait_for(lambda: logged_rows(folder) > stopped_at + 4, process)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, status=-signal.SIGKILL)
    with FileLock(folder / ".lock", timeout=0):  # the dead process has let go of it
        pass
    assert_same_run(train(script, *task, folder=folder), train(script, *task))


@posix
@pytest.mark.long
def test_a_signal_and_a_kill_during_compilation(train, tmp_path, monkeypatch):
    script, folder, cache = SCRIPTS["dqn"], tmp_path / "run", tmp_path / "cache"
    task = ["env=cartpole", "compile=true"]
    monkeypatch.setenv("REFRL_CACHE", str(cache))
    command = [script.path, *script.brief(*task), f"hydra.run.dir={folder}"]

    first_graph = 1 + can_run_own_product() + (sys.platform == "linux")  # refrl's own libraries

    def built():
        return list(cache.glob("compiled/*.notes"))

    def compiling(process):
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(process.pid).children()
            building = any("-Wall" in child.cmdline() for child in children)  # Inductor's kernels
            return building and len(built()) == first_graph

    process = launch(*command, cwd=tmp_path)
    wait_for(lambda: compiling(process), process)  # the second graph: the update
    process.terminate()
    assert "To resume" in finish(process, status=130)
    assert len(built()) == first_graph, "it must not wait for the compiler"
    assert Outcome(folder).summary["frames"] == 32, "the warm-up is saved"

    process = launch(*command, cwd=tmp_path)
    wait_for(lambda: compiling(process), process)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, status=-signal.SIGKILL)
    assert_same_run(train(script, *task, folder=folder), train(script, *task))


def test_a_run_without_its_checkpoints_is_not_started_over(train, capsys):
    run = train(SAC, "env=pendulum")
    rows = run.rows
    shutil.rmtree(run.folder / "checkpoints")
    train.resume(SAC, run, "collector.total_frames=200", status=2)
    assert "cannot go on" in capsys.readouterr().err
    assert (run.rows, run.summary["status"]) == (rows, "finished")
