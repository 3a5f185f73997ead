"""Train Stable-Baselines3 with a run's settings, on a task of vectors, and print the score.

Where it differs: its DQN has the Huber loss and plain Q-learning targets, and its epsilon starts
to fall at the first frame.
"""

import math
from typing import Any

from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from peers.settings import print_score


def on_policy(cfg: Any) -> dict[str, Any]:
    loss, optim = cfg.loss, cfg.optim
    return {
        "learning_rate": LinearSchedule(optim.lr, 0.0, 1.0) if optim.anneal_lr else optim.lr,
        "n_steps": cfg.collector.frames_per_batch // cfg.env.num_envs,
        "gae_lambda": {"td0": 0.0, "td1": 1.0}.get(loss.advantage, loss.lmbda),
        "ent_coef": loss.entropy_coeff,
        "max_grad_norm": optim.max_grad_norm or math.inf,
    }


def off_policy(cfg: Any) -> dict[str, Any]:
    return {
        "learning_rate": cfg.optim.lr,
        "buffer_size": cfg.replay_buffer.size,
        "learning_starts": cfg.collector.init_random_frames,
        "batch_size": cfg.optim.batch_size,
        "train_freq": cfg.collector.frames_per_batch // cfg.env.num_envs,
        "gradient_steps": round(cfg.collector.frames_per_batch * cfg.optim.utd_ratio),
    }


def a2c(cfg: Any, **shared: Any) -> Any:
    policy, optim = shared["policy_kwargs"], cfg.optim
    policy["log_std_init"] = getattr(cfg.network, "initial_log_std", 0.0)
    if getattr(optim, "tensorflow", True):
        policy |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": optim.eps}}
    options = {"vf_coef": cfg.loss.critic_coeff, "rms_prop_eps": optim.eps}
    return A2C(**options, **on_policy(cfg), **shared)


def ppo(cfg: Any, **shared: Any) -> Any:
    return PPO(
        n_epochs=cfg.optim.epochs,
        batch_size=cfg.optim.batch_size,
        clip_range=cfg.loss.clip_epsilon,
        clip_range_vf=cfg.loss.clip_epsilon if cfg.loss.clip_value else None,
        vf_coef=cfg.loss.critic_coeff / 2,  # ours is of half the squared error
        **on_policy(cfg),
        **shared,
    )


def dqn(cfg: Any, **shared: Any) -> Any:
    return DQN(
        target_update_interval=cfg.loss.target_interval,
        exploration_fraction=cfg.exploration.anneal_frames / cfg.collector.total_frames,
        exploration_initial_eps=cfg.exploration.epsilon_start,
        max_grad_norm=cfg.optim.max_grad_norm or math.inf,
        exploration_final_eps=cfg.exploration.epsilon_end,
        **off_policy(cfg),
        **shared,
    )


def sac(cfg: Any, **shared: Any) -> Any:
    return SAC(tau=cfg.loss.tau, **off_policy(cfg), **shared)


def make_env(cfg: Any, count: int, seed: int, training: bool) -> Any:
    env = make_vec_env(cfg.env.name, count, seed)
    observations = getattr(cfg.network, "normalize_observations", False)  # not in older runs
    rewards = getattr(cfg.reward, "normalize", False)
    if observations or rewards:
        return VecNormalize(env, training, observations, rewards, gamma=cfg.loss.gamma)
    return env


def make_model(algorithm: str, cfg: Any) -> Any:
    return {make.__name__: make for make in (a2c, ppo, dqn, sac)}[algorithm](
        cfg,
        policy="MlpPolicy",
        env=make_env(cfg, cfg.env.num_envs, cfg.seed, training=True),
        gamma=cfg.loss.gamma,
        policy_kwargs={"net_arch": list(cfg.network.hidden_sizes)},
        seed=cfg.seed,
        device="cpu",
    )


def train_and_score(algorithm: str, cfg: Any) -> float:
    model = make_model(algorithm, cfg).learn(cfg.collector.total_frames)
    fresh = make_env(cfg, 1, 1000 + cfg.seed, training=False)
    if isinstance(fresh, VecNormalize) and fresh.norm_obs:
        fresh.obs_rms = model.env.obs_rms
    return float(evaluate_policy(model, fresh, cfg.eval.episodes)[0])  # type: ignore[arg-type]


if __name__ == "__main__":
    print_score(train_and_score)
