"""The stand-in GPU: what crosses to it, how captures fail, and that it sees planted faults."""

import itertools
from collections import Counter

import pytest
import torch

from refrl.accelerate.backends import cuda_graph
from refrl.accelerate.function import Accelerator
from refrl.base.errors import RunError
from refrl.base.global_rng import restore_rng
from tests import tasks
from tests.harness import QUICK, SCRIPTS, each_script, edited, identical
from tests.stand_in import Graph, StandIn

DQN, TD3 = SCRIPTS["dqn"], SCRIPTS["td3"]
slow = pytest.mark.slow
FRAME_BY_FRAME = {
    "collector.frames_per_batch": 1,
    "collector.total_frames": 24,
    "collector.init_random_frames": 16,
    "optim.utd_ratio": 1,
    "logger.interval": 0,
}


@pytest.fixture
def stand_in():
    with StandIn() as gpu:
        yield gpu


def train_counting(train, script, *overrides, **options):
    """The run, and the most that one of its last four iterations did of each kind."""
    totals = []
    with StandIn(own_generator=False, **options) as gpu:
        run = train(
            script, "device=cuda", *overrides, watch=lambda *_: totals.append(gpu.counts.copy())
        )
    most = Counter()
    for before, after in itertools.pairwise(totals[-5:]):
        most |= after - before
    return run, most


@each_script(goals=True)
@pytest.mark.slow
def test_a_run_repeats_the_cpus_bit_for_bit_with_few_crossings(
    script, train, tmp_path, monkeypatch
):
    """So the graph that CUDA would replay, run by the CPU's kernels, gives eager's weights."""
    monkeypatch.setenv("CXX", "no-such-compiler")
    task = [*script.on("Noise"), *script.only_known(FRAME_BY_FRAME if script.off_policy else {})]
    task += ["eval.episodes=1", "eval.interval=16"] if script.name in ("td3", "iql") else []
    task += [] if script.off_policy else ["collector.total_frames=80"]
    if script.offline:
        task.append(tasks.record(tmp_path / "data.npz", tasks.Noise(script.action_kinds[0]), 30))
        task.append("optim.gradient_steps=16")
    plain = train(script, *task)
    for compiling in ["false"] * (script.name in QUICK) + ["auto"]:  # a trace runs eagerly too
        run, most = train_counting(train, script, *task, f"compile={compiling}")
        assert identical(run.state, plain.state) and run.rows == plain.rows
        assert run.summary["compiled"] == (compiling == "auto") == (most["replays"] > 0)
        if script.off_policy:
            assert (most["to gpu"], most["to host"]) == (2, 1)
        else:  # one each way for a step, and a few for a rollout
            assert most["to gpu"] <= 16 + 3 and most["to host"] <= 16 + 6


@slow
@pytest.mark.parametrize("place", ["auto", "cpu"])
@pytest.mark.parametrize(
    "task, options, back",
    [
        ("Noise", ["optim.utd_ratio=5"], 1),
        ("Noise", ["replay_buffer.n_step=3"], 1),
        ("Film", ["replay_buffer.n_step=2", "env.frame_stack=3"], 1),
        ("Noise", ["replay_buffer.prioritized=true"], 2),  # the errors, for the tree on the host
    ],
)
def test_no_option_of_replay_adds_a_copy_to_the_gpu(task, options, back, place, train):
    settings = [*DQN.on(task), *DQN.only_known(FRAME_BY_FRAME), *options]
    run, most = train_counting(train, DQN, *settings, f"replay_buffer.device={place}")
    assert (most["to gpu"], most["to host"]) == (2, back)
    assert identical(run.weights, train(DQN, *settings).weights)


@slow
@pytest.mark.parametrize("change", ['steps["next", "reward"].mul_(3)', 'steps["action"] *= 0.5'])
def test_a_batch_that_the_script_changes_on_the_gpu_is_stored_as_changed(change, train, tmp_path):
    line = "        replay.extend(steps)\n"
    script = edited(TD3, tmp_path / "copy", (line, f"        {change}\n{line}"))
    task = [*script.on("Noise"), "replay_buffer.device=cpu", "reward.densify=true"]
    assert identical(train_counting(train, script, *task)[0].state, train(script, *task).state)


def test_a_buffer_that_does_not_fit_the_gpu_stays_in_host_memory(train, capsys):
    run, _ = train_counting(train, TD3, "env=pendulum", free_bytes=7000)
    assert run.parts["replay"].storage.device.type == "cpu"
    assert "stay in host memory" in capsys.readouterr().err
    with StandIn(free_bytes=6000):
        train(TD3, "env=pendulum", "device=cuda", "replay_buffer.device=cuda", status=2)
    assert "replay_buffer.device=cpu" in capsys.readouterr().err
    train(TD3, "env=pendulum", "replay_buffer.device=cuda", status=2)
    assert "contradicts device=cpu" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_is_named_with_its_step_though_it_is_read_late(train, capsys):
    task = [*DQN.on("Faulty", fault="loss", after=20), "loss.huber=false", "optim.utd_ratio=2"]
    train(DQN, *task, status=1)
    expected = capsys.readouterr().err.splitlines()[-1]
    with StandIn(own_generator=False):
        assert train(DQN, *task, "device=cuda", status=1).summary["status"] == "diverged"
    assert capsys.readouterr().err.splitlines()[-1] == expected


@pytest.mark.slow
def test_without_a_compiler_ppo_acts_by_a_graph_and_not_on_a_copy(stand_in, train, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = train(
        "ppo", "env=pendulum", "device=cuda", "compile=auto", "collector.frames_per_batch=32"
    )
    assert run.summary["compiled"] and stand_in.counts["replays"] > 96


# Captures.


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (torch.rand(()) < 0.5),
        lambda x: x + torch.ones(3).to(x.device),
        lambda x: x + x.cpu().sum(),
        lambda x: x[torch.tensor([0, 2])],
        (lambda scale: lambda x: x * scale.mul_(2))(torch.ones(())),
    ],
)
def test_work_on_the_cpu_is_refused_before_a_capture(function, stand_in, capsys):
    accelerator = Accelerator(compile=True, on_gpu=True)
    accelerator(function)(torch.ones(3, device="cuda"))
    assert "involves the CPU" in capsys.readouterr().err
    assert not accelerator.compiled and not stand_in.counts["captures"]


def test_a_constant_on_the_cpu_is_no_obstacle(stand_in):
    def function(x):
        y = x * torch.tensor(2.0).square()
        y[:1] = 7
        return y

    accelerator = Accelerator(compile=True, on_gpu=True)
    assert accelerator(function)(torch.ones(2, device="cuda")).tolist() == [7, 4]
    assert accelerator.compiled


@slow
@pytest.mark.parametrize("fault", ["a missing kernel", "frozen noise", "an error"])
def test_a_failed_capture_ends_the_run_and_names_the_way_out(
    fault, stand_in, train, monkeypatch, capsys
):
    replay = Graph.replay

    def faulty_replay(graph):
        state = stand_in.generator.get_state()
        if fault == "a missing kernel":
            graph._kernels = [k for k in graph._kernels if "lerp" not in str(k[0])]
        replay(graph)
        if fault == "frozen noise":
            stand_in.generator.set_state(state)

    monkeypatch.setattr(Graph, "replay", faulty_replay)
    if fault == "an error":
        monkeypatch.setattr(Graph, "__torch_dispatch__", lambda *_: stand_in.cross("to host"))
    run = train(TD3, "env=pendulum", "device=cuda", "compile=true", status=1)
    message = capsys.readouterr().err
    assert "compile=false" in message and "Traceback" not in message
    assert run.summary["status"] == "failed"
    stand_in.spoiled = False  # as in a new process
    assert train.resume(TD3, run, "compile=false").summary["status"] == "finished"


def test_state_that_no_guard_sees_fails_the_check_against_eager(stand_in):
    hidden = itertools.count()
    with pytest.raises(RunError, match="differs from an eager call"):
        Accelerator(True, on_gpu=True)(lambda x: x * next(hidden))(torch.ones(2, device="cuda"))


# The stand-in itself.

FAULTS = {
    "a host operand": ("~batch[", "torch.ones(8, 1) * ~batch[", "same device"),
    "NumPy": ("run.advance(steps)", 'steps["action"].numpy()', "can't convert"),
    "a network left behind": (".to(run.device)", "", "same device"),
}


@pytest.mark.parametrize("old, new, message", FAULTS.values(), ids=list(FAULTS))
def test_it_catches_mixed_devices(old, new, message, stand_in, train, tmp_path, capsys):
    script = edited(TD3, tmp_path / "copy", (old, new))
    train(script, "env=pendulum", "device=cuda", status=1)
    assert message in capsys.readouterr().err


@slow
@pytest.mark.parametrize(
    "line, direction, count",
    [
        ('steps["action"].sum().item()', "to host", 2),
        ('bool(steps["is_init"])', "to host", 2),
        ('steps["action"][steps["is_init"]]', "to host", 2),
        ("torch.tensor(1.0, device=run.device)", "to gpu", 3),
        ('steps["action"][torch.tensor([0])]', "to gpu", 3),
    ],
)
def test_it_counts_a_planted_crossing(line, direction, count, train, tmp_path):
    script = edited(TD3, tmp_path / "copy", ("run.advance(steps)", f"{line}; run.advance(steps)"))
    _, most = train_counting(train, script, "env=pendulum", *script.only_known(FRAME_BY_FRAME))
    assert most[direction] == count


def test_it_catches_a_checkpoint_without_the_gpus_generator(stand_in, train, monkeypatch):
    task = ["env=pendulum", "device=cuda"]
    straight, stopped = train(TD3, *task), train(TD3, *task, stop_at=64)

    def forgetful(state):
        restore_rng({key: value for key, value in state.items() if key != "cuda"})

    monkeypatch.setattr("refrl.run.session.restore_rng", forgetful)
    assert not identical(train.resume(TD3, stopped).weights, straight.weights)


def test_its_graphs_freeze_the_cpus_work_and_keep_their_addresses(stand_in, monkeypatch):
    monkeypatch.setattr(cuda_graph._OnTheGpuAlone, "run_node", torch.fx.Interpreter.run_node)
    with pytest.raises(RunError, match="differs from an eager call"):
        torch.manual_seed(0)
        noisy = Accelerator(True, on_gpu=True)(lambda x: x * torch.rand(()))
        noisy(torch.ones(2, device="cuda"))

    graph, x = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        y = x.add_(1) * 2
    assert x.item() == 0 and y.isnan().item()
    x.data = torch.full((1,), 5.0, device="cuda")
    graph.replay()
    assert (x.item(), y.item()) == (5, 2)
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.item()
    with pytest.raises(RuntimeError, match="outside graph capture"):
        torch.rand_like(x)
