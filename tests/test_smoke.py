"""Every script, briefly, on the device that `--device` names. A missing device is a failure."""

import math

import torch

from tests.harness import SCRIPTS, each_script


@each_script(quick=SCRIPTS, goals=True)
def test_reaches_the_update_and_moves_the_weights(script, chosen_device, train, pytestconfig):
    device, compiling = chosen_device, pytestconfig.getoption("compile")
    options = [f"device={device}", f"compile={compiling}", "eval.episodes=1", "eval.interval=64"]
    run = train(script, f"env={script.classic}", *options, export=True)

    summary, agent = run.summary, run.parts["agent"]
    assert (summary["status"], summary["frames"]) == ("finished", 96)
    assert summary["updates"] > 0
    assert summary["compiled"] == (compiling == "true")
    assert math.isfinite(summary["eval_return_mean"])
    assert any(name.startswith("loss/") for name in run.rows[-1])
    for name, weight in agent.named_parameters():
        assert weight.device.type == torch.device(device).type
        if weight.ndim > 1:  # targets included
            assert not torch.equal(weight, run.first_weights[name]), f"{name} did not move"
    files = {"config.yaml", script.path.name, "metrics.csv", "policy.pt2", "policy.json"}
    assert files < {path.name for path in run.folder.iterdir()}
