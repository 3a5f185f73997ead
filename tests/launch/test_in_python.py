"""`refrl.train` and `refrl.start` in a process that belongs to the user."""

import os
import random
import signal
import subprocess
import sys
import threading

import hydra
import numpy as np
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra

import refrl
from tests.conftest import ROOT
from tests.harness import SCRIPTS, Outcome, assert_same_run, edited

TASK = "env=pendulum", "eval.episodes=1"
BRIEF = SCRIPTS["a2c"].brief(*TASK)


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    generators = (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    threads = (
        torch.get_num_threads(),
        [t for t in threading.enumerate() if "tqdm" not in str(type(t))],
    )
    return handlers, generators, threads, os.getcwd(), [*sys.path], [*sys.argv]


@pytest.mark.slow
def test_two_calls_give_the_commands_run_and_leave_the_process_alone(train, tmp_path):
    brief, before = [*BRIEF, "threads=2"], process_state()
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):  # the user's own Hydra
        theirs = GlobalHydra.instance().hydra
        first = refrl.train("a2c", *brief, folder=tmp_path / "a, b=c")
        assert GlobalHydra.instance().hydra is theirs
    assert process_state() == before
    torch.rand(3)
    second = refrl.train("A2C", *brief, folder=tmp_path / "second")
    command = train("a2c", *TASK, "threads=2")
    torch.set_num_threads(before[2][0])
    for result in (first, second, refrl.train("a2c", *brief, folder=second.folder)):
        assert_same_run(Outcome(result.folder), command)
        assert (
            pytest.approx(result.score)
            == result.metrics["eval/return"][-1]
            == command.column("eval/return")[-1]
        )
        assert result.metrics["step"].tolist() == command.column("step")


@pytest.mark.parametrize(
    ("override", "error", "cause"),
    [
        ("optim.lrr=1", refrl.InputError, "optim.lr"),
        ("optim.lr=-1", refrl.InputError, "optim.lr"),
        ("seed=1,2", refrl.InputError, "seed"),
        ("--help", refrl.InputError, "not an override"),
        (["seed=1"], refrl.InputError, "not an override"),
        ("optim.lr=1e30", refrl.RunError, "diverged"),
    ],
)
def test_it_raises_instead_of_exiting(tmp_path, override, error, cause):
    with pytest.raises(error, match=cause):
        refrl.train("a2c", *BRIEF, override, folder=tmp_path / "run")
    assert (tmp_path / "run").exists() == (error is refrl.RunError)


def own_loop(folder, interrupt_at=None):
    with refrl.start("a2c", *BRIEF, folder=folder) as (cfg, run):
        env = refrl.make_env(cfg)
        agent = torch.nn.Linear(env.observation_spec.shape[0], env.action_spec.shape[0])
        optimizer = refrl.Adam(agent.parameters(), 0.1)
        collector = refrl.make_collector(env, agent, cfg)
        run.track(env, agent, agent=agent, optimizer=optimizer, collector=collector)
        for steps in collector:
            loss = (agent(steps["observation"]) - torch.randn(1)).square().mean()
            run.log_update({"norm": refrl.descend(optimizer, loss)})
            if run.updates == interrupt_at:
                signal.raise_signal(signal.SIGINT)
            run.advance(steps)
    return Outcome(folder)


def test_an_interrupted_cell_saves_and_goes_on_when_run_again(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        own_loop(tmp_path / "cut", interrupt_at=1)
    assert Outcome(tmp_path / "cut").summary["status"] == "interrupted"
    resumed = own_loop(tmp_path / "cut")
    assert_same_run(resumed, own_loop(tmp_path / "straight"))
    assert resumed.summary["algorithm"] == "custom_a2c"
    assert "def own_loop" in (resumed.folder / "custom_a2c.py").read_text(encoding="utf-8")


@pytest.mark.slow
def test_each_copy_imports_its_own_neighbours(tmp_path):
    for number in (1, 2):
        change = ("        run.advance", "        run.log({'n': NUMBER})\n        run.advance")
        sys.modules["neighbour"] = type(sys)("neighbour")  # only while `edited` loads the copy
        sys.modules["neighbour"].NUMBER, path = 0, [*sys.path]
        copy = edited(
            SCRIPTS["a2c"],
            tmp_path / str(number),
            change,
            ("import refrl\n", "import refrl\nfrom neighbour import NUMBER\n"),
        )
        del sys.modules["neighbour"]
        sys.path[:] = path
        copy.path.with_name("neighbour.py").write_text(f"NUMBER = {number}", encoding="utf-8")
        assert (
            refrl.train(copy.path, *BRIEF, folder=tmp_path / f"run{number}").metrics["n"][0]
            == number
        )


@pytest.mark.extras
@pytest.mark.skipif(sys.platform == "win32", reason="its kernel would need a TCP port")
@pytest.mark.slow
def test_the_example_notebook(tmp_path):
    import nbclient
    import nbformat
    from jupyter_client import AsyncKernelManager

    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", 4)
    manager = AsyncKernelManager(transport="ipc", ip="kernel")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        nbclient.NotebookClient(notebook, manager).execute(cleanup_kc=True)
    trained, drawn, played, own = (c.outputs for c in notebook.cells if c.cell_type == "code")
    assert any("\r" in each.get("text", "") and "100%|" in each.text for each in trained)
    assert "image/png" in drawn[0].data
    assert float(played[-1].data["text/plain"]) > 100  # random play scores 22
    assert Outcome(tmp_path / "runs" / "reinforce").summary["eval_return_mean"] > 100, own


@pytest.mark.slow
def test_a_script_without_a_guard_is_told_so_and_trains_nothing_in_its_workers(tmp_path):
    call = 'import refrl; refrl.train("ppo", "env=cartpole", "env.workers=1")'
    (tmp_path / "bare.py").write_text(call, "utf-8")
    done = subprocess.run([sys.executable, "bare.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and 'under `if __name__ == "__main__":`' in done.stderr
