"""Which device a run trains on, and where it acts."""

import pytest
import torch

from refrl.base.settings import values_in
from refrl.envs.cpu_copy import acts_on_cpu_copy
from tests.harness import compose, each_script, identical
from tests.stand_in import StandIn


@each_script(goals=True)
def test_the_small_presets_stay_on_the_cpu(script):
    small = ("cartpole", "pendulum", "acrobot", "mountaincar")
    presets = [path for path in script.path.parent.glob("*tuned/*.yaml") if path.stem in small]
    assert {values_in(path).get("device") for path in presets} == {"cpu"}


@pytest.mark.parametrize(
    "script, overrides, images, expected",
    [
        ("ppo", [], False, True),
        ("ppo", [], True, False),
        ("ppo", ["act_on_cpu=false"], False, False),
        ("sac", [], False, False),
        ("sac", ["act_on_cpu=true"], False, True),
    ],
)
def test_only_long_rollouts_of_small_networks_leave_the_gpu(
    script, overrides, images, expected, uncompiled_graphs
):
    cfg = compose(script, *overrides)
    small, large = torch.nn.Linear(8, 8), torch.nn.Linear(1000, 1000)
    assert not acts_on_cpu_copy(cfg, small, images)
    cfg.device = "cuda:1"
    assert acts_on_cpu_copy(cfg, small, images) is expected
    assert acts_on_cpu_copy(cfg, large, images) is (cfg.act_on_cpu is True)


@each_script(lambda script: script.name in ("ppo", "ddpg"))  # their policies have state
def test_acting_on_a_copy_gives_the_same_run_and_moves_no_weight(script, train):
    task, addresses = [*script.on("Noise"), "device=cuda", "act_on_cpu=true"], set()

    def note_addresses(run, parts):
        addresses.add(tuple(value.data_ptr() for value in parts["agent"].state_dict().values()))

    with StandIn(own_generator=False):
        copied = train(script, *task, watch=note_addresses)
    assert copied.parts["collector"]._copy._copies and len(addresses) == 1
    assert identical(copied.state, train(script, *script.on("Noise")).state)
