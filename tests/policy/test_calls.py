"""A policy is called in the same way to collect, to evaluate and to export."""

import json

import pytest
import torch
from tensordict import TensorDict
from torch import nn

import refrl
from refrl.accelerate.function import Accelerator
from refrl.base.errors import RunError
from refrl.cli import main
from refrl.envs.episodes import episodes_in
from tests import tasks
from tests.harness import SCRIPTS, compose, edited

TD3 = SCRIPTS["td3"]


def collect(policy):
    cfg = compose("td3", *TD3.brief(*TD3.on("Counter"), "collector.init_random_frames=0"))
    return next(iter(refrl.make_collector(refrl.make_env(cfg), policy, cfg)))


def with_a_default(observation, scale=0.5, is_init=None):
    return scale * is_init.expand(-1, 2)


class Module(nn.Module):
    def forward(self, observation, is_init):
        return with_a_default(observation, is_init=is_init)


def as_tensordict(observation, *, is_init):
    fields = {"action": with_a_default(observation, is_init=is_init), "memo": {"x": observation}}
    return TensorDict(fields, [1])


@pytest.mark.parametrize("compiling", [False, True])
@pytest.mark.parametrize("policy", [with_a_default, Module(), as_tensordict])
def test_any_kind_of_policy_is_told_of_resets(policy, compiling, uncompiled_graphs):
    accelerator = Accelerator(compiling)
    steps = collect(accelerator(policy))
    assert 1 < steps["is_init"].sum() < 16 and accelerator.compiled == compiling
    assert torch.equal(steps["action"], 0.5 * steps["is_init"].expand(-1, -1, 2))
    assert policy is not as_tensordict or torch.equal(steps["memo", "x"], steps["observation"])


def test_a_result_without_an_action_is_refused():
    with pytest.raises(RunError, match="must return an action"):
        collect(lambda observation: {"torque": observation})


PAYS_FOR_THE_FIRST_STEP = """
class Opening(nn.Module):
    def forward(self, observation, scale=2.0, is_init=None):
        return {"action": (scale * is_init - 1).expand(-1, 2)}


@refrl.main"""


class Sum(tasks.Counter):
    def outcome(self, action):
        return float(action[0]), *super().outcome(action)[1:]


@pytest.mark.extras
def test_evaluation_and_the_export_tell_of_resets_too(train, tmp_path, capsys):
    changes = ("\n@refrl.main", PAYS_FOR_THE_FIRST_STEP), ("env, policy,", "env, Opening(),")
    script = edited(TD3, tmp_path / "copy", *changes)
    run = train(
        script, f"env.name={__name__}:Sum", "eval.episodes=2", "eval.interval=48", export=True
    )
    assert run.column("eval/return") == [1, 1]  # the upper bound once, and then the lower
    description = json.loads((run.folder / "policy.json").read_bytes())
    assert description["extra_inputs"] == {"is_init": {"shape": [None, 1], "dtype": "bool"}}
    starts = torch.tensor([[True], [False], [True]])
    assert run.exported()(torch.zeros(3, 3), is_init=starts)[:, 0].tolist() == [1, 0, 1]
    main(["eval", str(run.folder)])
    assert "Score: 1.0 +- 0.0" in capsys.readouterr().out


def test_finished_episodes_travel_with_their_batch():
    steps = collect(with_a_default)
    lengths = steps["next", "observation"][steps["next", "done"][..., 0]][:, 2].tolist()
    expected = [[7 * length, length, length % 2, 1] for length in lengths]
    assert (
        episodes_in(steps).tolist() == episodes_in(steps.clone().reshape(-1)).tolist() == expected
    )
    with pytest.warns(UserWarning, match="logs no train/return"):
        assert not len(episodes_in(steps.select("observation")))


def test_a_field_under_next_joins_the_outcome():
    steps = collect(lambda seen: {"action": seen[:, :2] * 0, ("next", "memo"): seen})
    assert steps["next", "memo"].equal(steps["observation"]) and steps["next", "reward"].eq(7).all()


REMEMBERS = """
class Smooth(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(1, 2))

    def forward(self, observation):
        return self.last.lerp_(observation[:1, :2], 0.1).expand(len(observation), -1).clone()


@refrl.main"""


def test_an_evaluation_leaves_a_policys_memory_as_it_was(train, tmp_path):
    changes = [("\n@refrl.main", REMEMBERS), ("env, policy,", "env, smooth,")]
    changes.append(("(env, run.accelerate(agent.explore),", "(env, smooth := Smooth(),"))
    script, task = edited(TD3, tmp_path / "copy", *changes), [*TD3.on("Noise"), "eval.episodes=1"]
    never, often = (train(script, *task, f"eval.interval={n}", stop_at=80) for n in (0, 16))
    assert often.column("eval/return") and often.steps["action"].equal(never.steps["action"])
