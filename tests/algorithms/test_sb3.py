"""Runs of PPO on Pong and DDPG on HalfCheetah, retraced by Stable-Baselines3 on the same data."""

import ale_py
import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import buffers, logger, vec_env

import refrl
from refrl.envs.episodes import LENGTH, episodes_in
from tests.harness import SCRIPTS, compose

pytestmark = pytest.mark.slow


class Retrace:
    """Trains a preset, and keeps the weights of the agent's `parts` after every update."""

    def __init__(self, train, folder, monkeypatch):
        self.train, self.folder, self.monkeypatch = train, folder, monkeypatch
        self.history, self.errors = [], []

    def ours(self, script, parts, *overrides):
        weights, track, log_update = [], refrl.Run.track, refrl.Run.log_update

        def keep():
            self.history.append([weight.detach().clone() for weight in weights])

        def tracking(run, *args, agent, **rest):
            weights.extend(w for part in parts for w in agent.get_submodule(part).parameters())
            keep()
            track(run, *args, agent=agent, **rest)

        self.monkeypatch.setattr(refrl.Run, "track", tracking)
        self.monkeypatch.setattr(refrl.Run, "log_update", lambda *a: (keep(), log_update(*a)))
        arguments = ["device=cpu", "eval.episodes=0", "eval.interval=0", *overrides]
        arguments += ["compile=false", f"hydra.run.dir={self.folder}"]
        return self.train.exactly(SCRIPTS[script], arguments, self.folder)

    def theirs(self, model, *networks):
        model.set_logger(logger.Logger(None, []))
        self.weights = [weight.data for network in networks for weight in network.parameters()]
        for weight, first in zip(self.weights, self.history[0], strict=True):
            weight.copy_(first)

    def compare(self, *_):
        """After each of their updates: the error of the worst tensor, over the distance it moved.

        They go on from our weights. Left alone, rounding flips a ReLU sooner or later, and a dozen
        updates on, SB3 is 3% away even from itself with another memory layout.
        """
        triples = self.history[0], self.history[len(self.errors) + 1], self.weights
        errors = []
        for first, ours, theirs in zip(*triples, strict=True):
            errors.append((ours - theirs).norm() / (ours - first).norm())
            theirs.copy_(ours)
        self.errors.append(torch.stack(errors).max().item())

    def assert_agreement(self, updates):
        assert len(self.errors) == len(self.history) - 1 == updates
        # One flipped ReLU costs about 0.001. Changing gamma or lambda by 0.01 costs 0.18 or more.
        assert all(error < 0.02 for error in self.errors), self.errors


@pytest.fixture
def retrace(train, tmp_path, monkeypatch):
    return Retrace(train, tmp_path, monkeypatch)


def their_pong(count):
    def game():
        # Like ale-py, this pools grey frames. SB3's wrapper pools colours, which brightens edges.
        emulator = gymnasium.make("PongNoFrameskip-v4")
        return gymnasium.wrappers.AtariPreprocessing(emulator, noop_max=0, grayscale_newaxis=True)

    gymnasium.register_envs(ale_py)
    return vec_env.VecTransposeImage(vec_env.VecFrameStack(vec_env.DummyVecEnv([game] * count), 4))


def test_a_game_of_pong_has_the_same_frames_rewards_and_ending():
    plain_start = ["env.kwargs.noop_max=0", "env.kwargs.use_fire_reset=false"]
    cfg = compose(
        "ppo", "env=pong", "env.num_envs=1", "collector.frames_per_batch=1500", *plain_start
    )
    env, generator = refrl.make_env(cfg), torch.Generator().manual_seed(0)
    collector = refrl.make_collector(
        env, lambda _: torch.randint(6, (1,), generator=generator), cfg
    )
    steps = next(iter(collector))
    game = steps[0][: int(episodes_in(steps)[0, LENGTH])]
    theirs = their_pong(1)
    theirs.reset()
    frames, rewards, ends, _ = zip(*(theirs.step([int(a)]) for a in game["action"]), strict=True)
    assert np.concatenate(rewards).tolist() == game["next", "reward"].flatten().tolist()
    assert np.concatenate(ends).tolist() == game["next", "terminated"].flatten().tolist()
    # Their first stacks are padded with black, and their last is the next game's first.
    assert np.array_equal(np.concatenate(frames)[3:-1], game["next", "observation"][3:-1].numpy())


@pytest.mark.long
def test_ppo_makes_the_same_updates_on_pong(retrace, monkeypatch):
    orders, minibatches = [], refrl.minibatches

    def recording(rollout, size):
        with torch.random.fork_rng([]):
            orders.append(torch.randperm(rollout.numel()))
        return minibatches(rollout, size)

    monkeypatch.setattr(refrl, "minibatches", recording)
    monkeypatch.setattr(np.random, "permutation", lambda _: orders.pop(0).numpy())
    # SB3's value clipping is not the authors' function; test_losses.py checks ours.
    overrides = ["env=pong", "collector.total_frames=2048", "loss.clip_value=false"]
    overrides += ["optim.anneal_lr=false", "loss.anneal_clip=false"]
    run = retrace.ours("ppo", ["network"], *overrides)
    assert run.steps["next", "reward"].any()

    table_5 = {"n_steps": 128, "n_epochs": 3, "batch_size": 256, "clip_range": 0.1}
    table_5 |= {"learning_rate": 2.5e-4, "vf_coef": 1, "ent_coef": 0.01}
    model = sb3.PPO("CnnPolicy", their_pong(8), device="cpu", **table_5)
    policy, rollout = model.policy, model.rollout_buffer
    retrace.theirs(model, policy)
    policy.optimizer.register_step_post_hook(retrace.compare)
    # SB3 divides advantages by the sample's deviation, and the authors by the population's.
    monkeypatch.setattr(torch.Tensor, "std", lambda values: torch.std(values, correction=0))
    for steps in run.batches:
        rollout.reset()
        with torch.no_grad():
            for step in steps.unbind(1):
                value, log_prob, _ = policy.evaluate_actions(step["observation"], step["action"])
                keys = "observation", "action", ("next", "reward"), "is_init"
                rollout.add(*(step[key].squeeze(-1).numpy() for key in keys), value, log_prob)
            last_value = policy.predict_values(step["next", "observation"])
        rollout.compute_returns_and_advantage(last_value, step["next", "done"].flatten().numpy())
        model.train()
    retrace.assert_agreement(updates=24)


def test_ddpg_makes_the_same_updates_on_halfcheetah(retrace, monkeypatch):
    batches, make_replay_buffer = [], refrl.make_replay_buffer

    def recording(env, cfg):
        replay = make_replay_buffer(env, cfg)
        due = replay.batches_due
        replay.batches_due = lambda: (batches.append(each.clone()) or each for each in due())
        return replay

    monkeypatch.setattr(refrl, "make_replay_buffer", recording)
    budget = ["collector.init_random_frames=1100", "collector.total_frames=1150"]
    parts = "actor", "critic", "target_actor", "target_critic"
    retrace.ours("ddpg", parts, *budget)

    model = sb3.DDPG("MlpPolicy", "HalfCheetah-v4", buffer_size=1, device="cpu")
    retrace.theirs(model, model.actor, model.critic, model.actor_target, model.critic_target)
    for batch in batches:
        ends = batch["next", "terminated"].float()
        fields = batch["observation"], batch["action"], batch["next", "observation"], ends
        sample = buffers.ReplayBufferSamples(*fields, batch["next", "reward"])
        model.replay_buffer.sample = lambda *_, sample=sample, **__: sample
        model.train(gradient_steps=1)
        retrace.compare()
    retrace.assert_agreement(updates=50)
