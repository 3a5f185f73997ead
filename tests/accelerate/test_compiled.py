"""Real compiled code against eager. A build has a fixed cost, so a case's functions share one."""

import pickle

import pytest
import torch
from tensordict import TensorDict

from refrl.accelerate import libraries
from refrl.accelerate.backends import aot
from refrl.accelerate.capture.layout import flatten
from refrl.accelerate.capture.trace import trace
from refrl.accelerate.choice import can_run_own_product
from refrl.accelerate.function import Accelerator
from refrl.accelerate.matmul.routes import Products
from tests.accelerate.test_guards import EDITS
from tests.accelerate.test_routes import products
from tests.algorithms.test_losses import with_torchrls_class
from tests.harness import SCRIPTS, accelerated_calls

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")
# PPO is compiled from end to end in devices/test_on_device.py.
COMPILED = ["a2c", "cql", "discrete_sac", "pqn", "recurrent_ppo", "redq"]
IMAGES = ["env.frame_stack=2", "optim.rmsprop=true", "optim.eps=1e-5"]
DQN_TASKS = {
    "images": [*SCRIPTS["dqn"].on("Film"), *IMAGES],
    "masks": [*SCRIPTS["dqn"].on("Masked"), "env.action_mask=legal"],
    "parts": ["env.name=examples.tasks:Signpost"],
}
OTHERS = [*DQN_TASKS, "adam_options", "norms", "rest", "TorchRL's loss"]


def operations(name, train):
    found = set()
    for function, args, kwargs in case(name, train)[1].values():
        leaves = []
        with torch.set_grad_enabled(function.__name__ != "explore"):
            traced = trace(function, flatten((args, kwargs), leaves), leaves)
        found |= {node.target for node in traced.graph.graph.nodes if node.op == "call_function"}
    return found


@pytest.mark.slow
def test_the_scripts_that_are_compiled_use_every_operation_of_the_others(train):
    """If this fails, add to COMPILED or to `rest`. `make gpu-check DEVICE=cpu` compiles all."""
    covered = set().union(*(operations(name, train) for name in [*COMPILED, "ppo", *OTHERS]))
    others = SCRIPTS.keys() - {*COMPILED, "ppo"}
    missing = {name: operations(name, train) - covered for name in others}
    assert not any(missing.values()), str(missing)


def rest(x, starts):
    """What only the scripts that are not compiled here do."""
    wide = (x[:, :1] * torch.linspace(-9, 9, 4096)).tanh()  # large enough for the rational form
    return (
        x.amax(-1),
        x > torch.zeros(3),
        x > 0,
        (x * ~starts).clamp(-1, 1) + torch.randn_like(x),
        wide,
    )


def case(name, train):
    """A module, and each of its functions with arguments."""
    torch.manual_seed(0)
    if name in SCRIPTS:
        script, small = SCRIPTS[name], ["network.hidden_sizes=[16]", "collector.total_frames=48"]
        short = script.only_known({"optim.sequence_length": 2})
        return accelerated_calls(train, name, *script.on("Noise"), *short, *small)
    if name in DQN_TASKS:
        return accelerated_calls(train, "dqn", *DQN_TASKS[name])
    if name == "rest":
        arguments = torch.randn(8, 3), torch.rand(8, 1) > 0.5
        return torch.nn.Module(), {("rest",): (rest, arguments, {})}
    if name in EDITS:
        agent = EDITS[name]()
        batch = TensorDict({"x": torch.randn(8, 3), "next": {"y": torch.randn(8, 1)}}, [8])
    else:
        agent, batch = with_torchrls_class("ppo")
    return agent, {("update",): (agent.update, (batch,), {})}


def history(agent, calls, accelerator, steps=24):
    functions = {key: call[0] for key, call in calls.items()}

    def everything(arguments):
        results = {}
        for key, (args, kwargs) in arguments.items():
            with torch.set_grad_enabled(key[0] != "explore"):
                results[key] = functions[key](*args, **kwargs)
        return results

    step, arguments = accelerator(everything), {key: call[1:] for key, call in calls.items()}
    results = [torch.manual_seed(seed) and step(arguments) for seed in range(steps)]
    return results, agent.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*COMPILED, *OTHERS])
def test_compiled_code_equals_eager_over_many_steps(name, train):
    accelerator = Accelerator(True, Products(own=can_run_own_product()))
    compiled = history(*case(name, train), accelerator)
    assert accelerator.compiled
    eager = history(*case(name, train), Accelerator(False))
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_each_element_gets_eagers_random_number_whatever_layout_the_compiler_prefers():
    def draws(x):
        noise = torch.rand_like, torch.randn_like, lambda p: torch.randint_like(p, 9)
        noise += torch.bernoulli, lambda p: torch.multinomial(p, 1), lambda p: torch.normal(p, p)
        noise += lambda p: torch.empty_like(p).normal_(), lambda p: torch.dropout(p, 0.5, True)
        given = x.T.contiguous(), x.T.contiguous().softmax(-1), x.T, x[0].expand(4, 8)
        return [draw(each) for draw in noise for each in given]

    x, accelerator = torch.rand(3, 8), Accelerator(compile=True)
    compiled, eager = (torch.manual_seed(0) and f(x) for f in (accelerator(draws), draws))
    assert accelerator.compiled
    torch.testing.assert_close(compiled, eager)


@pytest.mark.slow
@pytest.mark.extras
def test_strided_operands_give_eagers_places_and_still_compile():
    def search(x, wide, flags, codes, counts):
        places = (x.T * 2).argmax(), x.T.flip(1).argmin(keepdim=True), (x.T + 1).argmax(0)
        # With every loop vectorised, Inductor writes invalid C++ for this.
        chosen = torch.nn.functional.pad((counts == codes.T)[:, 1:], (1, 0))
        return *places, ((wide[:, 2:5] * flags[:, 1::2]).long() * chosen).amin(1)

    torch.manual_seed(0)
    inputs = torch.randn(21, 9), 5 * torch.randn(64, 9), torch.rand(64, 6) > 0.5
    inputs += torch.randint(2, (3, 64), dtype=torch.uint8), torch.randint(2, (64, 3))
    compiled = (accelerator := Accelerator(compile=True))(search)(*inputs)
    assert accelerator.compiled
    torch.testing.assert_close(compiled, search(*inputs), atol=0, rtol=0)


@pytest.mark.slow
def test_floor_division_is_torchs_at_the_edges_of_bins():
    def bins(x, widths, counts):
        in_place = x.clone().div_(0.1, rounding_mode="floor"), x.clone().floor_divide_(-0.1)
        others = counts // 3, counts // 0.1, 1 // x, x.div(0.1, rounding_mode="trunc")
        return x // 0.1, x.double() // 0.1, x // widths, *in_place, *others

    widths = torch.tensor([[0.1], [-0.1], [0], [torch.inf]])
    inputs = torch.arange(-30, 30) / 10, widths, torch.arange(-5, 5)
    compiled = (accelerator := Accelerator(compile=True))(bins)(*inputs)
    assert accelerator.compiled and compiled[0][40] == 9
    torch.testing.assert_close(compiled, bins(*inputs), atol=0, rtol=0, equal_nan=True)


@pytest.mark.slow
def test_onednn_and_bf16_compile_and_a_damaged_cache_file_is_built_again(tmp_path, monkeypatch):
    def mixed(x, weight, stack, images, kernels):
        return *products(x, weight, stack), torch.conv2d(images, kernels)

    monkeypatch.setenv("REFRL_CACHE", str(tmp_path))
    torch.manual_seed(0)
    shapes = (200, 192), (192, 192), (2, 128, 100), (2, 3, 8, 8), (4, 3, 3, 3)
    inputs, routes = [torch.randn(shape) for shape in shapes], Products(onednn=True, bf16=True)
    results = Accelerator(True, routes)(mixed)(*inputs)
    errors = [(a - b).norm() / b.norm() for a, b in zip(results, mixed(*inputs), strict=True)]
    assert errors.pop(2) < 1e-5  # too small for bf16, and large enough for oneDNN
    assert 1e-3 < min(errors) <= max(errors) < 2e-2

    (file,) = tmp_path.glob("compiled/*.so")
    whole, notes = file.read_bytes(), file.with_suffix(".notes")
    plan, builds = pickle.loads(notes.read_bytes()[32:]), []
    monkeypatch.setattr(aot, "record", lambda *_: builds.append(1) or (whole, plan))
    for count, damaged in enumerate([file, notes], 1):
        start = damaged.read_bytes()[:100]
        damaged.unlink()  # the old file is still mapped
        damaged.write_bytes(start)
        accelerator = Accelerator(True, routes)
        assert all(map(torch.equal, accelerator(mixed)(*inputs), results))
        assert accelerator.compiled and file.read_bytes() == whole and len(builds) == count


def test_machines_with_different_processors_do_not_share_compiled_code(monkeypatch):
    here = libraries.path_for("a graph")
    assert libraries.path_for("a graph") == here != libraries.path_for("another")
    monkeypatch.setattr("refrl.base.machine._cpu_info", lambda: {"flags": "sse2"})
    assert libraries.path_for("a graph") != here
