"""Each script's update at its default sizes, eager and captured. A delayed actor's is included."""

import pytest

from refrl.accelerate.choice import choose_products
from refrl.accelerate.function import Accelerator
from tests.harness import Trainer, accelerated_calls, compose, each_script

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
    per_batch = script.defaults["collector.frames_per_batch"]
    frames = 300 + 2 * per_batch if script.off_policy else per_batch
    task = "HalfCheetah-v4" if "box" in script.action_kinds else "CartPole-v1"
    overrides = [*script.only_known(BRIEF), f"env.name={task}", f"collector.total_frames={frames}"]

    def train(script, *overrides):
        return Trainer(tmp_path).exactly(
            script, [*overrides, f"hydra.run.dir={tmp_path}"], tmp_path
        )

    calls = accelerated_calls(train, script, *overrides)[1]
    accelerator = Accelerator(mode == "captured", choose_products(compose(script.name), {}))
    updates = [(accelerator(call[0]), call[1]) for key, call in calls.items() if "update" in key[0]]

    def update():
        for function, args in updates:
            function(*args)

    for _ in range(2):
        update()
    benchmark(update)
    assert accelerator.compiled == (mode == "captured")
