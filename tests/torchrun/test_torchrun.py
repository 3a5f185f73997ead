"""One run as two real processes, over loopback."""

import json
import os
import signal
import socket
import sys
import time

import pytest
import torch

import refrl
from refrl.run.checkpoint import Checkpoints
from tests import tasks
from tests.harness import SCRIPTS, Outcome, finish, identical, launch, loopback_only

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the loopback device is named for Linux"),
]
PPO = SCRIPTS["ppo"]
TWO_NODES = """
import subprocess, sys
nodes = [[sys.executable, *sys.argv[1:3], f"--node-rank={n}", *sys.argv[3:]] for n in (0, 1)]
sys.exit(max([node.wait() for node in [subprocess.Popen(node) for node in nodes]]))
"""


def torchrun(folder, *arguments, nodes=1):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    command = ["-c", TWO_NODES] * (nodes == 2) + ["-m", "torch.distributed.run", *place]
    command += [f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}", *arguments]
    return launch(*command, cwd=folder, prefix=loopback_only(), GLOO_SOCKET_IFNAME="lo")


def together(folder, device, *checks):
    output = finish(torchrun(folder, "-m", "tests.torchrun.together", device, *checks))
    assert all(check in output for check in checks)


@pytest.mark.long
def test_every_script_trains_and_three_kinds_learn(tmp_path):
    together(tmp_path, "cpu", "every_script_trains", "statistics_and_rows_cover_both", "they_learn")


@pytest.mark.long
def test_they_update_stop_resume_and_fail_as_one(tmp_path):
    together(
        tmp_path,
        "cpu",
        "two_halves_make_the_whole_update",
        "a_signal_to_one_stops_both_and_the_resume_is_exact",
        "a_dataset_is_dealt_from_all_over_also_when_a_resume_adds_frames",
        "one_may_trace_again_or_fall_back_alone",
        "a_failure_in_one_ends_both_with_its_cause",
        "bad_input_is_refused_once",
    )


def test_cuda_graphs_are_cut_where_gradients_cross(tmp_path, pytestconfig):
    checks = ["two_halves_make_the_whole_update", "statistics_and_rows_cover_both"]
    if pytestconfig.getoption("device") != "cuda":
        return together(tmp_path, "stand-in", *checks)
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two GPUs")
    together(tmp_path, "cuda", *checks, "a_signal_to_one_stops_both_and_the_resume_is_exact")


class KilledOnce(tasks.Noise):
    """In the second process, if there is a file to take."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if os.getenv("RANK") == "1" and self.steps == 30 and os.path.exists("kill"):
            os.remove("kill")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


@pytest.mark.long
def test_a_restart_continues_the_run_and_two_nodes_train_the_same(tmp_path, train, capsys):
    task = [*PPO.on("Noise"), f"env.name={__name__}:KilledOnce", "env.num_envs=2"]
    command = [PPO.path, *PPO.brief(*task, "checkpoint.interval=32", "eval.episodes=2")]
    (tmp_path / "kill").touch()
    output = finish(torchrun(tmp_path, "--max-restarts=1", *command))
    (folder,) = tmp_path.glob("outputs/ppo/*")
    assert "Resuming at step 32" in output and output.count("Score:") == 1
    finish(torchrun(tmp_path, *command, "hydra.run.dir=nodes", nodes=2))
    restarted, nodes = Outcome(folder), Outcome(tmp_path / "nodes")
    assert identical(restarted.state, nodes.state) and restarted.rows == nodes.rows
    assert [path.name for path in folder.rglob("policy.pt2")] == ["policy.pt2"]
    assert refrl.load_policy(folder)(tasks.Noise().reset(seed=0)[0]).shape == (2,)
    train.resume(PPO, restarted, "collector.total_frames=200", status=2)
    assert "ran as 2 processes, not 1" in capsys.readouterr().err


class Busy(tasks.Faulty):
    """The first process is deep in a rollout when the second fails."""

    def step(self, action):
        if os.getenv("RANK") == "0":
            time.sleep(3600)
        return super().step(action)


def test_a_crash_on_one_node_ends_a_busy_other(tmp_path):
    task = [f"env.name={__name__}:Busy", "env.kwargs.after=3", "env.num_envs=2"]
    finish(torchrun(tmp_path, PPO.path, *PPO.brief(*task), "hydra.run.dir=run", nodes=2), status=1)
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    assert summary["status"] == "failed" and "own bug" in summary["error"]
    assert Checkpoints(tmp_path / "run").load()["counters"][0] == 0
