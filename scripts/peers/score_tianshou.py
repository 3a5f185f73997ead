"""Train Tianshou's A2C with a run's settings, on a task of continuous actions, and print the score.

Where it differs: a step keeps the observation as it was normalised when it was collected, and an
episode's last observation counts in the statistics.
"""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from tianshou.algorithm import A2C
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import LRSchedulerFactoryLinear, RMSpropOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from torch import nn
from torch.distributions import Independent, Normal

from peers.settings import print_score


def make_env(cfg: Any, count: int, seed: int, training: bool) -> Any:
    env = DummyVectorEnv([partial(gymnasium.make, cfg.env.name)] * count)
    env.seed(seed)
    return VectorEnvNormObs(env, training) if cfg.network.normalize_observations else env


def make_learner(cfg: Any, observations: Any, actions: Any) -> Any:
    if not isinstance(actions, gymnasium.spaces.Box):
        raise SystemExit("This peer takes continuous actions. Train with preset=openai for SB3.")
    sizes, loss, optim = cfg.network.hidden_sizes, cfg.loss, cfg.optim
    if getattr(optim, "tensorflow", True):  # older runs lack the key, and had eps inside the root
        raise SystemExit("This peer has only torch's RMSprop. Train with optim.tensorflow=false.")
    layers = partial(Net, state_shape=observations.shape, hidden_sizes=sizes, activation=nn.Tanh)
    actor = ContinuousActorProbabilistic(
        preprocess_net=layers(), action_shape=actions.shape, unbounded=True
    )
    critic = ContinuousCritic(preprocess_net=layers())
    nn.init.constant_(actor.sigma_param, cfg.network.initial_log_std)
    for part, gain in [(actor, 2**0.5), (critic, 2**0.5), (actor.mu, 0.01), (critic.last, 1.0)]:
        for layer in (each for each in part.modules() if isinstance(each, nn.Linear)):
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
    rmsprop = RMSpropOptimizerFactory(optim.lr, optim.decay, optim.eps)
    if optim.anneal_lr:
        frames = cfg.collector.total_frames, cfg.collector.frames_per_batch
        rmsprop.with_lr_scheduler_factory(LRSchedulerFactoryLinear(1, *frames))
    return A2C(
        policy=ProbabilisticActorPolicy(
            actor=actor,
            dist_fn=lambda moments: Independent(Normal(*moments), 1),
            deterministic_eval=True,
            action_space=actions,
        ),
        critic=critic,
        optim=rmsprop,
        vf_coef=loss.critic_coeff,
        ent_coef=loss.entropy_coeff,
        max_grad_norm=optim.max_grad_norm,
        gae_lambda={"td0": 0.0, "td1": 1.0}.get(loss.advantage, loss.lmbda),
        gamma=loss.gamma,
        return_scaling=cfg.reward.normalize == "targets",
    )


def train_and_score(algorithm: str, cfg: Any) -> float:
    np.random.seed(cfg.seed)
    torch.manual_seed(cfg.seed)
    count, rollout = cfg.env.num_envs, cfg.collector.frames_per_batch
    env = make_env(cfg, count, cfg.seed * count, training=True)
    learner = make_learner(cfg, env.observation_space[0], env.action_space[0])
    schedule = OnPolicyTrainerParams(
        training_collector=Collector(learner, env, VectorReplayBuffer(rollout, count)),
        max_epochs=1,
        epoch_num_steps=cfg.collector.total_frames,
        collection_step_num_env_steps=rollout,
        batch_size=None,  # one step on the whole rollout
        show_progress=False,
    )
    learner.run_training(schedule)
    fresh = make_env(cfg, 1, 1000 + cfg.seed, training=False)
    if cfg.network.normalize_observations:
        fresh.set_obs_rms(env.get_obs_rms())
    played = Collector(learner, fresh).collect(
        n_episode=cfg.eval.episodes, reset_before_collect=True
    )
    return played.returns.mean()


if __name__ == "__main__":
    print_score(train_and_score)
