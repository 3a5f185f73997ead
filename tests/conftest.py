import contextlib
import gc
import os
from pathlib import Path

import pytest

# Before anything imports torch, wandb or a renderer; processes that tests start inherit these.
ROOT = Path(__file__).resolve().parent.parent
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")


def pytest_configure():
    # Benchmarks do not come here, so they never load code that was built with this shortcut.
    os.environ["REFRL_CACHE"] = str(ROOT / ".pytest_cache" / "refrl")
    # The wrapper only calls the kernels, which stay optimised.
    os.environ["AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL"] = "O0"


def pytest_collection_finish():
    # Walking the objects of torch's modules again and again took a twentieth of the time.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--device", help="cpu, cuda or stand-in, for the smoke and device tests")
    parser.addoption("--compile", default="false", help="whether the smoke tests compile")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("device")
        metafunc.parametrize("device", [chosen] if chosen else ["cpu", "stand-in"], indirect=True)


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


@pytest.fixture
def train(tmp_path):
    """`train(script, *overrides)` trains in this process, each time in a new folder."""
    from tests.harness import Trainer

    return Trainer(tmp_path)


@pytest.fixture
def uncompiled_graphs(monkeypatch):
    """Run captured graphs as they are. All the guards apply, but no C++ is built."""
    import torch

    def run_as_it_is(trace, *_):
        return torch.no_grad()(lambda inputs: [out.clone() for out in trace.graph(*inputs)])

    monkeypatch.setattr("refrl.accelerate.function.compile_trace", run_as_it_is)
    for module in ("refrl.accelerate.choice", "refrl.envs.cpu_copy"):
        monkeypatch.setattr(f"{module}.has_compiler", lambda: True)
