"""What must hold on every device. `make gpu-check` runs this file on a real one.

`device` is what `--device` names; by default, both the CPU and the stand-in. `gpu` is the real GPU
with `--device cuda`, and otherwise the stand-in.
"""

import json

import pytest
import torch
from torch import nn

from refrl.accelerate import function
from refrl.accelerate.function import Accelerator
from refrl.accelerate.matmul import routes
from refrl.base.machine import select_device
from tests import tasks
from tests.harness import (
    SCRIPTS,
    assert_same_run,
    each_script,
    finish,
    identical,
    launch,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def replays(device, graphs, monkeypatch):
    """Gains an entry whenever a CUDA graph is replayed or, on the CPU, compiled code runs."""
    seen = []

    def counted(code):
        return lambda *args: seen.append(1) or code(*args)

    if device == "cpu":
        build = function.compile_trace
        monkeypatch.setattr(function, "compile_trace", lambda *args: counted(build(*args)))
    else:
        graph = type(torch.cuda.CUDAGraph())
        monkeypatch.setattr(graph, "replay", counted(graph.replay))
    return seen


def assert_close_runs(captured, eager):
    assert captured.summary["compiled"]
    torch.testing.assert_close(captured.weights, eager.weights, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(captured.rows, eager.rows, atol=1e-3, rtol=1e-3)


@each_script(goals=True)
def test_graphs_are_replayed_and_equal_eager(script, device, replays, train, tmp_path):
    task = [*script.shared_graphs(tmp_path), f"device={device}"]
    eager = train(script, *task, "compile=false")
    assert not replays
    captured = train(script, *task, "compile=true")
    assert len(replays) >= captured.summary["updates"] + captured.steps.shape[1]
    assert captured.summary["updates"] >= 16
    assert_close_runs(captured, eager)
    assert {weight.device.type for weight in captured.parts["agent"].parameters()} == {device}


@each_script(goals=True)
def test_a_resume_continues_exactly(script, device, graphs, train, tmp_path):
    task = [*script.shared_graphs(tmp_path), f"device={device}", "compile=true"]
    straight = train(script, *task)
    stopped = train(script, *task, stop_at=straight.summary["step"] * 3 // 4)
    resumed = train.resume(script, stopped, "compile=auto")
    assert resumed.summary["compiled"], "auto keeps the choice that the run began with"
    assert_same_run(resumed, straight)


@pytest.mark.device_only
@each_script()
def test_a_short_run_learns(script, chosen_device, train):
    options = [f"device={chosen_device}", "compile=true"]
    run = train(script, *script.on("Aim"), *script.learning(), *options)
    assert run.summary["compiled"]
    assert run.summary["eval_return_mean"] > 0.8  # the best constant action scores about 0.55


@each_script(lambda script: script.name in ("dqn", "ppo"))
def test_images_train_and_resume_exactly(script, gpu, train):
    options = script.only_known({"checkpoint.replay": "true", "replay_buffer.size": 40})
    task = [*script.on("Film", actions="discrete"), "env.frame_stack=3", "device=cuda", *options]
    straight = train(script, *task, "compile=true")
    assert_close_runs(straight, train(script, *task, "compile=false"))
    assert_same_run(
        train.resume(script, train(script, *task, "compile=true", stop_at=64)), straight
    )


@each_script(lambda script: script.name in ("ppo", "ddpg"))  # their policies have state
def test_acting_on_a_cpu_copy_resumes_exactly(script, gpu, train, uncompiled_graphs):
    chosen = "act_on_cpu=true" if script.off_policy else "collector.frames_per_batch=32"
    task = [*script.on("Noise"), "device=cuda", "compile=true", chosen]
    straight = train(script, *task)
    assert straight.parts["collector"]._copy._copies
    assert_close_runs(straight, train(script, *task, "compile=false"))
    assert_same_run(train.resume(script, train(script, *task, stop_at=64)), straight)


@pytest.mark.parametrize("task", ["Noise", "Film"])
def test_replay_in_host_memory_gives_the_same_run(task, gpu, train):
    dqn = SCRIPTS["dqn"]
    options = ["replay_buffer.n_step=2", "replay_buffer.prioritized=true", "replay_buffer.size=40"]
    options += [*dqn.on(task), "env.frame_stack=2", "env.num_envs=2", "device=cuda", "compile=auto"]
    on_gpu, on_host = (train(dqn, *options, f"replay_buffer.device={at}") for at in ("auto", "cpu"))
    assert [run.parts["replay"].storage.device.type for run in (on_gpu, on_host)] == ["cuda", "cpu"]
    assert identical(on_gpu.weights, on_host.weights)


@each_script(lambda script: script.name in ("sac", "a2c"))
def test_a_run_moves_between_the_cpu_and_the_gpu(script, gpu, train, uncompiled_graphs):
    short = ["eval.episodes=1", "env.max_episode_steps=20"]
    run = train(script, "env=pendulum", "compile=auto", *short, stop_at=48)
    for device, stop_at in [("cuda", 64), ("cpu", 80), ("cuda", None)]:
        saved = run.state
        held = train.resume(script, run, f"device={device}", stop_at=stop_at, export=not stop_at)
        assert held.steps.numel() in (16, 32) and held.summary["compiled"]
        weights = {k: v for k, v in saved.items() if k.startswith("/agent/")}
        assert identical(weights, {f"/agent/{k}": v.cpu() for k, v in held.restored.items()})
    assert held.summary["status"] == "finished"

    if script.name == "sac":
        command = "-m", "refrl", "eval", run.folder, "--json"
        printed = finish(launch(*command, cwd=run.folder, CUDA_VISIBLE_DEVICES="")).splitlines()[-1]
        assert json.loads(printed)["eval_return_mean"] == held.summary["eval_return_mean"]


def test_the_exported_policy_moves_to_the_gpu(gpu, train):
    policy = train("ppo", *SCRIPTS["ppo"].on("Noise"), export=True).exported()
    observations = torch.rand(5, 3)
    expected = policy(observations)
    torch.testing.assert_close(policy.to("cuda")(observations.to("cuda")).cpu(), expected)
    assert all(tasks.ACTION_SPACES["box"]().contains(action) for action in expected.numpy())


def test_fp32_is_not_tf32(gpu):
    device = select_device("cuda")
    assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
    assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.benchmark
    torch.manual_seed(0)
    images, kernels = torch.randn(8, 64, 20, 20), torch.randn(64, 64, 3, 3)
    for operation, operands in [
        (torch.conv2d, (images, kernels)),
        (torch.matmul, (images, images)),
    ]:
        exact = operation(*[operand.double() for operand in operands])
        ours = operation(*[operand.to(device) for operand in operands]).cpu()
        assert (ours - exact).norm() / exact.norm() < 1e-5  # TF32 gives about 3e-4


def test_bf16_is_captured_too(gpu, train, monkeypatch):
    monkeypatch.setattr(routes, "_emulates_bf16", lambda _: False)  # as on a GPU, whatever the host
    dqn = SCRIPTS["dqn"]
    task = [*dqn.on("Film"), "device=cuda"]
    captured, eager = (train(dqn, *task, "precision=bf16", f"compile={c}") for c in (True, False))
    assert_close_runs(captured, eager)
    assert captured.column("loss/critic") != train(dqn, *task).column("loss/critic")


def test_every_replay_draws_eagers_next_random_numbers(gpu):
    def draw(x):
        return x + torch.randn_like(x), torch.normal(x, x + 1), torch.multinomial(x + 1, 1)

    def history(function):
        torch.manual_seed(0)
        return [function(torch.zeros(64, device="cuda")) for _ in range(4)]

    accelerator = Accelerator(compile=True, on_gpu=True)
    replayed = history(accelerator(draw))
    assert accelerator.compiled
    torch.testing.assert_close(replayed, history(draw))
    assert len({noise[0].item() for noise, *_ in replayed}) == 4


def test_a_graph_follows_a_weight_to_a_new_address_and_writes_to_its_argument(gpu):
    layer = nn.Linear(2, 2).to("cuda").requires_grad_(False)
    accelerator = Accelerator(compile=True, on_gpu=True)
    shift = accelerator(lambda x: x.add_(layer.bias.add_(1)).sum())
    x = torch.zeros(2, 2, device="cuda")
    for call in (1, 2):
        layer.bias.data = torch.full((2,), 10.0 * call, device="cuda")
        shift(x[:, 0])
        assert layer.bias.tolist() == [10 * call + 1] * 2
    assert accelerator.compiled and x.tolist() == [[32, 0], [32, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, task",
    [("td3", "Rig"), ("recurrent_ppo", "Rig"), ("dqn", "Masked"), ("recurrent_ppo", "Masked")],
)
def test_parts_and_masks_train_as_in_eager_code(name, task, gpu, train, uncompiled_graphs):
    script, mask = SCRIPTS[name], ["env.action_mask=legal", "env.kwargs.actions=discrete"]
    options = [*script.on(task), "device=cuda", "eval.episodes=1", *mask * (task == "Masked")]
    assert_close_runs(*(train(script, *options, f"compile={on}") for on in ("true", "false")))


@pytest.mark.parametrize(
    "name, place", [("recurrent_ppo", "cuda"), ("dqn", "cuda"), ("ppo", "cpu")]
)
def test_a_batched_simulator_trains_as_in_eager_code(name, place, gpu, train):
    task = ["env.name=tests.batched_tasks:TensorClocks", f"env.kwargs.device={place}"]
    task += ["env.batched=true", "env.num_envs=4", "env.action_mask=legal", "device=cuda"]
    options = [*task, "eval.episodes=3", "eval.interval=48"]
    assert_close_runs(*(train(name, *options, f"compile={on}") for on in ("true", "false")))
