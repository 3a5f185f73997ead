"""Environments that do not keep their word: each is read rightly, or refused with the cause."""

import json
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl import data, envs

import refrl
from refrl.cli import main
from refrl.envs.checks import layers
from tests import tasks
from tests.harness import SCRIPTS, compose, each_script, identical

HERE = "env.name=tests.envs.test_foreign"
PICTURE = spaces.Box(0, 255, (10, 12, 3), np.uint8)
PAIR = spaces.Box(0, 1, (2,))
GOOD = np.zeros(2, np.float32)

# name: the declared space, what comes, and what the message must say
OBSERVATIONS = {
    "longer": (PAIR, np.zeros(3), "shape (3,), not (2,)"),
    "none": (PAIR, None, "does not fit"),
    "text": (PAIR, "high", "does not fit"),
    "channels": (PICTURE, np.zeros((3, 10, 12), np.uint8), "axes in another order"),
    "transposed": (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), "axes in another order"),
    "unit": (PICTURE, np.full((10, 12, 3), 0.9), "float64 from 0.9 to 0.9"),
    "wide": (PICTURE, np.full((10, 12, 3), 300), "a cast to uint8 would destroy"),
    "above": (spaces.Discrete(3), 3, "3, which is outside Discrete(3)"),
    "below": (spaces.Discrete(3), -1, "-1, which is outside Discrete(3)"),
    "fraction": (spaces.Discrete(3), 0.5, "float64, which a cast to int64"),
    "multi": (spaces.MultiDiscrete([2, 2]), np.array([2, 0]), "outside MultiDiscrete"),
    "keys": (spaces.Dict(a=PAIR), {"b": GOOD}, "keys ['a'], but came as ['b']"),
}
STEPS = {
    "four": ((GOOD, 1.0, False, {}), "old Gym API"),
    "swapped": ((GOOD, False, 1.5, False, {}), "(ndarray, False, 1.5, False, dict)"),
    "info": ((GOOD, 1.0, False, {}, False), "truncated, info)"),
    "vector": ((GOOD, np.ones(2), False, False, {}), "reward must be one number"),
    "no_reward": ((GOOD, None, False, False, {}), "reward must be one number"),
}


class Misdeclared(tasks.Noise):
    """Keeps its word until step `at`."""

    def __init__(self, case, at):
        super().__init__(length=0)
        (self.observation_space, self.wrong, _), self.at = OBSERVATIONS[case], at

    def observe(self):
        return self.wrong if self.time == self.at else super().observe()


class BadStep(tasks.Counter):
    observation_space = PAIR

    def __init__(self, case):
        super().__init__()
        self.result = STEPS[case][0]

    def observe(self):
        return GOOD

    def step(self, action):
        return self.result


class Seedless(tasks.Noise):
    def reset(self):
        return super().reset()


class Infoless(tasks.Noise):
    """Its two numbers would unpack as (observation, info)."""

    def reset(self, **arguments):
        return GOOD


class Sloppy(tasks.Counter):
    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        return [seen.tolist()], np.array([reward]), np.array([terminated]), int(truncated), info


class Thrifty(tasks.Noise):
    """Has one observation array, and overwrites its action."""

    buffer = np.zeros(3)

    def observe(self):
        self.buffer[:] = super().observe()
        return self.buffer

    def step(self, action):
        result = super().step(action)
        action *= 0
        return result


class Codes(tasks.Aim):
    def __init__(self, declared):
        super().__init__("discrete")
        self.observation_space = spaces.Box(0, declared, (7, 7, 3), np.uint8)

    def observe(self):
        grid = np.zeros((7, 7, 3), np.uint8)
        grid[3, 1 + 4 * super().observe().argmax(), 0] = 1
        return grid


class Bounded(tasks.Noise):
    def __init__(self, high=1):
        super().__init__()
        self.action_space = spaces.Box(0, high, (1,))


class Lucky(tasks.Counter):
    """Every fourth episode shows the flag, at its first step."""

    def __init__(self, key):
        super().__init__(lengths=[2])
        self.key, self.begun, self.lost = key, 0, {"success": np.nan} if key == "success" else {}

    def outcome(self, action):
        self.begun += self.time == 1
        won = self.time == 1 and self.begun % 4 == 0
        return 0.0, self.time == 2, False, {self.key: True} if won else self.lost


class Unsorted(tasks.Aim):
    def __init__(self, order=("position", "goal")):
        super().__init__("discrete")
        self.observation_space = spaces.Dict(OrderedDict.fromkeys(order, spaces.Box(0, 1, (1,))))

    def observe(self):
        return dict(zip(("position", "goal"), super().observe()[:, None], strict=True))


class Misnamed(envs.EnvBase):
    def __init__(self):
        super().__init__()
        self.observation_spec = data.Composite(observation=data.Unbounded((2,)))
        self.action_spec = data.Bounded(-1, 1, (1,))

    def _reset(self, tensordict):
        return self.observation_spec.zero().rename_key_("observation", "state")

    _step = _set_seed = lambda self, _: None


def normalized_inside():
    return gym.wrappers.NormalizeObservation(tasks.Noise())


def with_vec_norm():
    return envs.TransformedEnv(envs.GymEnv("Pendulum-v1"), envs.VecNormV2(in_keys=["observation"]))


def with_init_stats():
    norm = envs.ObservationNorm(in_keys=["observation"])
    env = envs.TransformedEnv(envs.GymEnv("Pendulum-v1"), norm)
    norm.init_stats(10)
    return env


@pytest.fixture
def refusal(train, capsys):
    def refused(*overrides, script="ppo"):
        assert not train(script, *overrides, status=2).folder.exists()
        printed = capsys.readouterr().err
        assert "Traceback" not in printed
        return printed

    return refused


@pytest.mark.parametrize("at", [0, 5])
@pytest.mark.parametrize("case", OBSERVATIONS)
def test_an_observation_that_is_not_as_declared_is_refused(case, at, refusal):
    declared, _, cause = OBSERVATIONS[case]
    printed = refusal(f"{HERE}:Misdeclared", f"env.kwargs.case={case}", f"env.kwargs.at={at}")
    assert cause in printed and str(declared) in printed


@pytest.mark.parametrize("case", STEPS)
def test_a_step_of_another_form_is_refused_even_behind_a_wrapper(case, refusal):
    task = f"{HERE}:BadStep", f"env.kwargs.case={case}", "env.max_episode_steps=9"
    assert STEPS[case][1] in refusal(*task)


@pytest.mark.parametrize("task, cause", [("Seedless", "seed=None"), ("Infoless", "old Gym API")])
def test_an_old_reset_is_refused(task, cause, refusal):
    assert cause in refusal(f"{HERE}:{task}")


@pytest.mark.slow
def test_a_worker_passes_the_refusal_on(refusal):
    task = f"{HERE}:BadStep", "env.kwargs.case=four", "env.num_envs=2", "env.workers=1"
    assert "old Gym API" in refusal(*task)


@pytest.mark.parametrize("task, clean", [("Sloppy", "Counter"), ("Thrifty", "Noise")])
def test_harmless_habits_change_nothing(task, clean, train):
    run, expected = train("td3", f"{HERE}:{task}"), train("td3", f"env.name=tests.tasks:{clean}")
    assert (run.steps == expected.steps).all() and identical(run.weights, expected.weights)


def test_the_checks_take_no_step_of_their_own_and_then_cost_nothing(train, monkeypatch):
    calls, step = [], tasks.Task.step
    monkeypatch.setattr(tasks.Task, "step", lambda env, a: calls.append(env) or step(env, a))
    train("ppo", "env.name=tests.tasks:Counter-v0")
    assert len(calls) == 96
    assert all(layer.step.__self__ is layer for layer in layers(calls[0]))


@pytest.mark.slow
@pytest.mark.extras
def test_a_recording_keeps_what_the_policy_did_and_saw(train, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    run = train("td3", f"{HERE}:Thrifty", export=True)
    main(["collect", str(run.folder), "--frames", "20", "--dataset-id", "thrifty-v0"])
    for episode in minari.load_dataset("thrifty-v0"):
        seen = torch.tensor(episode.observations[:-1], dtype=torch.float32)
        np.testing.assert_allclose(episode.actions, run.exported()(seen), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "task",
    [
        "env.name=Pendulum-v1 env.wrappers=[NormalizeObservation]",
        "env.name=Pendulum-v1 env.wrappers=[NormalizeReward]",
        f"{HERE}:normalized_inside",
        f"{HERE}:with_vec_norm",
        f"{HERE}:with_init_stats",
    ],
)
def test_what_learns_statistics_is_refused(task, refusal):
    assert "network.normalize_observations=true" in refusal(*task.split())


@each_script(lambda script: script.off_policy and not script.offline, quick=["td3"])
def test_no_network_sees_a_raw_observation_when_normalising(script, train):
    largest = []

    def look(module, inputs):
        if isinstance(module, torch.nn.Linear):
            largest.append(inputs[0].abs().max().item())

    task = *script.on("Noise", observations="far"), "network.normalize_observations=true"
    with torch.nn.modules.module.register_module_forward_pre_hook(look):
        # The first batch has no statistics yet, and its actions are random anyway.
        run = train(script, *task, watch=lambda run, _: run.step == 16 and largest.clear())
        run.parts["policy"](torch.full((1, 3), 1000.0))
    assert 0 < max(largest) < 100  # they come from 900 to 1100
    assert (run.weights["normalize.mean"] - 1000).abs().max() < 30


@pytest.mark.slow
@pytest.mark.parametrize("task", ["declared=1", "declared=255 env.image_max=1"])
def test_small_codes_are_learned(task, train, capsys):
    options = [*SCRIPTS["ppo"].learning(), "optim.lr=1e-3", "collector.total_frames=1536"]
    run = train("ppo", f"{HERE}:Codes", *f"env.kwargs.{task}".split(), *options)
    assert run.summary["eval_return_mean"] == 1
    assert "image_max" not in capsys.readouterr().err


def test_small_codes_that_are_declared_as_255_are_mentioned(train, capsys):
    train("ppo", f"{HERE}:Codes", "env.kwargs.declared=255")
    assert "set env.image_max" in capsys.readouterr().err


def test_a_stack_of_images_is_flattened_only_on_purpose(refusal, train):
    task, stack = SCRIPTS["ppo"].on("Film"), "{_target_:FrameStackObservation,stack_size:4}"
    assert "env.frame_stack" in refusal(*task, f"env.wrappers=[{stack}]")
    run = train("ppo", *task, f"env.wrappers=[{stack},FlattenObservation]")
    assert run.steps["observation"].shape[-1] == 4 * 2 * 8 * 9


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_success_counts_over_all_episodes(key, train):
    run = train("ppo", f"{HERE}:Lucky", f"env.kwargs.key={key}", "eval.episodes=8")
    assert set(run.column("train/success_rate")) == {0.25}
    assert run.column("eval/success_rate") == [0.25]


@pytest.mark.parametrize(
    "wrappers, shape",
    [
        ("[{_target_:ReshapeObservation,shape:[6]}]", (6,)),
        ("[{_target_:ReshapeObservation,shape:(6,)}]", (6,)),
        ("[{_target_: gymnasium.wrappers.ReshapeObservation, shape: (3, 2)}]", (3, 2)),
        ("[{_target_:DtypeObservation,dtype:float64}]", (2, 3)),
        ("[{_target_:RescaleAction,min_action:[0,0],max_action:[1,2]}]", (2, 3)),
        ("FlattenObservation", (6,)),
    ],
)
def test_wrapper_arguments_work_as_typed(wrappers, shape):
    task = SCRIPTS["ppo"].on("Noise", observations="matrix")
    env = refrl.make_env(compose("ppo", *task, f"env.wrappers={wrappers}"))
    assert env.spaces.observations.space.shape == shape


def test_hints(refusal):
    assert "package:Id" in refusal("env.name=FetchReach-v4")
    assert "keys ['observation'], but it returned ['state'" in refusal(f"{HERE}:Misnamed")


@pytest.mark.slow
@pytest.mark.parametrize("wrappers", ["[]", "[FlattenObservation]"])
def test_the_parts_of_a_dict_are_matched_by_name(wrappers, train, tmp_path, capsys):
    cues = np.arange(200) % 2
    parts = {"observations/goal": 1.0 * cues, "observations/position": 1.0 - cues}
    ones = np.ones(200)
    np.savez(tmp_path / "log", **parts, actions=2 * cues - 1, rewards=ones, terminals=ones)
    script, task = SCRIPTS["discrete_iql"], [f"{HERE}:Unsorted", f"env.wrappers={wrappers}"]
    options = [f"dataset={tmp_path}/log.npz", *script.learning(), "optim.gradient_steps=60"]
    options += ["collector.total_frames=0"]
    assert train(script, *options, *task).summary["eval_return_mean"] == 1

    run = train(script, *options, "env.name=null", export=True)
    description = json.loads((run.folder / "policy.json").read_text(encoding="utf-8"))
    assert list(description["input"]["parts"]) == ["goal", "position"]
    main(["eval", str(run.folder), *task, "--json"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["eval_return_mean"] == 1


@pytest.mark.slow
def test_an_order_that_a_wrapper_hides_is_refused(train, capsys):
    wrappers = "env.wrappers=[FlattenObservation,TimeAwareObservation]"
    run = train("ppo", f"{HERE}:Unsorted", wrappers, "env.max_episode_steps=5", export=True)
    with pytest.raises(SystemExit, match="2"):
        main(["eval", str(run.folder), "env.kwargs.order=[goal,position]"])
    assert "another order" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "task, change, warning",
    [
        ("Unsorted", "env.kwargs.order=[goal,position]", "parts {'position': 1, 'goal': 1}"),
        ("Codes env.kwargs.declared=1", "env.image_max=9", "image_max 1, but this task has 9"),
        ("Bounded", "env.kwargs.high=3", "[0.0] to [1.0], but this task's bounds are [0.0] to [3."),
    ],
)
def test_init_from_says_when_inputs_or_actions_differ(task, change, warning, train, capsys):
    task = f"{HERE}:{task}".split()
    source = f"init_from={train('ppo', *task, export=True).folder}"
    train("ppo", *task, source)
    assert "Warning" not in capsys.readouterr().err
    train("ppo", *task, source, change)
    assert warning in capsys.readouterr().err
