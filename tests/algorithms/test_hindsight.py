"""her_sac: relabelled rows against the task's own rules."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import refrl
from tests import harness
from tests.harness import SCRIPTS

SCRIPT = SCRIPTS["her_sac"]


class Walk(gym.Env):
    """Moves one place a step from 0, and crashes at 5. Its methods take no batch."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, goal=9, ends="never", camera=False, bonus=0):
        self.goal, self.ends, self.bonus = goal, ends, bonus
        parts = [("desired_goal", spaces.Discrete(10)), ("time", spaces.Box(0, 9, (1,)))]
        parts += [("achieved_goal", spaces.Discrete(10))]
        self.camera = {"camera": np.zeros((8, 8), np.uint8)} if camera else {}
        parts += [(name, spaces.Box(0, 255, (8, 8), np.uint8)) for name in self.camera]
        self.observation_space = spaces.Dict(parts)
        if ends == "declared":
            self.compute_terminated = lambda achieved, desired, info: achieved == desired

    def compute_reward(self, achieved, desired, info):
        return 3.0 if achieved == desired else -1.0

    def observe(self):
        seen = {"achieved_goal": self.place, "desired_goal": self.goal, "time": [self.place]}
        return seen | self.camera

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        ended = self.place == 5 or (self.ends != "never" and self.place == self.goal)
        reward = self.compute_reward(self.place, self.goal, {}) + self.bonus
        return self.observe(), reward, ended, False, {}


def relabelled(*overrides, **kwargs):
    task = [f"env.name={__name__}:Walk", *(f"env.kwargs.{k}={v}" for k, v in kwargs.items())]
    options = ["collector.total_frames=6", "collector.frames_per_batch=2", *overrides]
    cfg = harness.compose(SCRIPT, *task, *options)
    env = refrl.make_env(cfg, accept=["structured"])
    goals, collector = refrl.Goals(env), refrl.make_collector(env, lambda _: torch.zeros(1, 1), cfg)
    episode, *_ = [episode for steps in collector for episode in goals.episodes(steps)]
    before, rows = episode.clone(), SCRIPT.module.relabel(episode, goals, 300)
    env.close()
    assert (episode == before).all()
    wanted = [
        goals._frames(rows[key], "desired_goal").argmax(-1)
        for key in ("observation", ("next", "observation"))
    ]
    assert (torch.cat(wanted, 1) == wanted[0][:, :1]).all()  # at both ends, in every frame
    return rows["next"], goals.achieved(rows["next", "observation"]).argmax(-1), wanted[0][:, 0]


@pytest.mark.parametrize(
    "option, camera",
    [
        ("env.frame_stack=1", False),
        ("env.frame_stack=3", False),
        ("env.frame_stack=2", True),
        pytest.param("env.workers=1", False, marks=pytest.mark.slow),
    ],
)
def test_goals_are_uniform_over_the_steps_own_result_and_later_ones(option, camera):
    outcome, place, goal = relabelled(option, camera=camera)
    for at in range(1, 6):
        shares = goal[place == at].bincount(minlength=6) / 300
        assert not shares[:at].any() and (shares[at:] - 1 / (6 - at)).abs().max() < 0.1
    assert torch.equal(outcome["reward"][:, 0], torch.where(place == goal, 3.0, -1.0))


@pytest.mark.parametrize(
    "ends, real_goal", [("never", 3), ("declared", 9), ("declared", 3), ("seen", 3)]
)
def test_the_terminal_follows_the_new_goal_and_a_crash_stays(ends, real_goal):
    outcome, place, goal = relabelled(ends=ends, goal=real_goal)
    expected = (place == 5) | ((place == goal) & (ends != "never"))
    assert torch.equal(outcome["terminated"][:, 0], expected)
    assert torch.equal(outcome["done"], outcome["terminated"])


def test_a_reward_that_compute_reward_does_not_know_is_reported(capsys):
    relabelled()
    assert "disagree" not in capsys.readouterr().err
    relabelled(bonus=0.5)
    assert "paid -0.5 where compute_reward gives -1" in capsys.readouterr().err


def test_its_agent_is_the_one_that_sacs_tests_check():
    ours, theirs = (SCRIPTS[name].source.partition("class Actor")[2] for name in ("her_sac", "sac"))
    assert ours.partition("def relabel")[0] == theirs.partition("@refrl.main")[0]


def test_relabelled_rows_are_neither_frames_nor_updates(train):
    run = train(SCRIPT, f"env.name={__name__}:Walk", "replay_buffer.size=300", "optim.utd_ratio=1")
    assert run.parts["replay"].write_count == 96 + 4 * 95 and len(run.parts["replay"]) == 300
    assert run.summary["updates"] == 96 - 32


@pytest.mark.parametrize(
    "option, cause",
    [("env=pendulum", "needs a Dict observation"), ("replay_buffer.n_step=3", "n_step=1")],
)
def test_refusals(option, cause, train, capsys):
    train(SCRIPT, option, status=2)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("ends, warns", [("seen", True), ("declared", False)])
def test_dense_rewards_without_compute_terminated_are_reported(ends, warns, monkeypatch, capsys):
    monkeypatch.setattr(
        Walk, "compute_reward", lambda _, achieved, goal, info: -abs(achieved - goal)
    )
    relabelled(ends=ends, goal=4)
    assert ("define compute_terminated" in capsys.readouterr().err) == warns
