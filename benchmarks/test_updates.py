"""Each script's update at its default sizes, eager and captured. A delayed actor's is included."""

from unittest import mock

import pytest

from refrl.accelerate.choice import choose_products
from refrl.accelerate.function import Accelerated, Accelerator
from tests.harness import Trainer, compose, each_script

BRIEF = {
    "collector.init_random_frames": 300,
    "eval.episodes": 0,
    "compile": "false",
    "dataset": "null",
    "device": "cpu",
}


@pytest.mark.parametrize("mode", ["eager", "captured"])
@each_script()
def test_update(benchmark, script, mode, tmp_path):
    calls, bind = {}, Accelerated.bind

    def record(function, *args):
        if function.name.startswith("update"):
            calls[function.__wrapped__] = args
        return bind(function, *args)

    per_batch = script.defaults["collector.frames_per_batch"]
    frames = 300 + 2 * per_batch if script.off_policy else per_batch
    task = "HalfCheetah-v4" if "box" in script.action_kinds else "CartPole-v1"
    overrides = [*script.only_known(BRIEF), f"env.name={task}", f"collector.total_frames={frames}"]
    with mock.patch.object(Accelerated, "bind", record):
        Trainer.exactly(script, [*overrides, f"hydra.run.dir={tmp_path}"], tmp_path)

    accelerator = Accelerator(mode == "captured", choose_products(compose(script.name), {}))
    updates = [(accelerator(function), args) for function, args in calls.items()]

    def update():
        for function, args in updates:
            function(*args)

    for _ in range(2):
        update()
    benchmark(update)
    assert accelerator.compiled == (mode == "captured")
