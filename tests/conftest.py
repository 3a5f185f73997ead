import contextlib
import gc
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

# Before anything imports torch, wandb or a renderer; processes that tests start inherit these.
ROOT = Path(__file__).resolve().parent.parent
PATHS = [str(ROOT), str(ROOT / "tests" / "startup"), os.getenv("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, PATHS))
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of them would parse refrl again
# Walking the objects of torch's modules again and again took a twentieth of the time.
gc.disable()


def pytest_configure():
    os.environ["REFRL_CACHE"] = str(ROOT / ".pytest_cache" / "refrl")


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def pytest_addoption(parser):
    parser.addoption("--device", help="cpu, cuda or stand-in, for the smoke and device tests")
    parser.addoption("--compile", default="false", help="whether the smoke tests compile")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("device")
        metafunc.parametrize("device", [chosen] if chosen else ["cpu", "stand-in"], indirect=True)


def pytest_collection_modifyitems(config, items):
    """Without `--device`, leave out what only repeats other tests on the CPU or the stand-in."""
    from tests.harness import QUICK

    def repeats(item):
        case = getattr(getattr(item, "callspec", None), "params", {})
        if "device" not in case:
            return item.get_closest_marker("device_only")
        kinds = ("td3",) if case["device"] == "stand-in" else (*QUICK, "ddpg")  # its noise is state
        return case["script"].name not in kinds

    if not config.getoption("device"):
        items[:] = [item for item in items if not repeats(item)]
    # Each worker takes an equal share of the list, and starts it with its part of the long tests.
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    long = [item for item in items if item.get_closest_marker("long")]
    items[:] = [item for item in items if item not in long]
    share = (len(items) + len(long)) // workers
    for worker in range(workers):
        items[worker * share : worker * share] = long[worker::workers]


def _on(device):
    from tests.stand_in import StandIn

    with StandIn() if device == "stand-in" else contextlib.nullcontext():
        yield "cuda" if device == "stand-in" else device


@pytest.fixture
def device(request):
    yield from _on(request.param)


@pytest.fixture
def chosen_device(pytestconfig):
    yield from _on(pytestconfig.getoption("device") or "cpu")


@pytest.fixture
def gpu(pytestconfig):
    yield from _on("cuda" if pytestconfig.getoption("device") == "cuda" else "stand-in")


@pytest.fixture(autouse=True)
def _keep_absl_off_the_captured_stream():
    """dm_control imports absl, whose handler closes its stream when Hydra next sets up logging."""
    yield
    if absl := sys.modules.get("absl.logging"):
        absl.get_absl_handler().python_handler.stream = sys.__stderr__


@pytest.fixture(autouse=True)
def _unload_shortcuts():
    """A capture loads them for the process. Each test starts without, whatever ran before it."""
    yield
    if module := sys.modules.get("refrl.accelerate.native.shortcuts"):
        vars(module.shortcuts).update(vars(module.Shortcuts()))


@pytest.fixture(autouse=True, scope="session")
def _no_waiting_for_the_disk():
    """A sync matters only in a power cut. The processes that tests start still make theirs."""
    with mock.patch.object(os, "fsync", lambda _: None):
        yield


@pytest.fixture
def train(tmp_path):
    """`train(script, *overrides)` trains in this process, each time in a new folder."""
    from tests.harness import Trainer

    return Trainer(tmp_path)


@pytest.fixture
def uncompiled_graphs(monkeypatch):
    """Run captured graphs as they are. All the guards apply, but no graph is compiled."""
    import torch

    def run_as_it_is(trace, *_):
        return torch.no_grad()(lambda inputs, _: [out.clone() for out in trace.graph(*inputs)])

    monkeypatch.setattr("refrl.accelerate.function.compile_trace", run_as_it_is)
    for module in ("refrl.accelerate.choice", "refrl.envs.cpu_copy"):
        monkeypatch.setattr(f"{module}.has_compiler", lambda: True)


@pytest.fixture
def graphs(script, request, pytestconfig):
    """A build takes seconds, so only PPO's are real here, unless `--device` is given.

    accelerate/test_compiled.py builds the other scripts' graphs.
    """
    if script.name != "ppo" and not pytestconfig.getoption("device"):
        request.getfixturevalue("uncompiled_graphs")
