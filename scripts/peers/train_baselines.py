"""Time one row on Stable-Baselines3 or SBX, which share an API, and print the steps per second.

What they cannot match:
- SBX's PPO ignores `clip_range_vf`, and clips the actor's and the critic's gradients separately.
- SBX's TD3 scores the actor on both critics, not the first, and moves the targets every update.
- Stable-Baselines3's DQN always uses the Huber loss and clips the gradient norm.
- Stable-Baselines3's DDPG is its TD3, and draws target noise that it then clips to zero.
- sb3-contrib, which has the masked and the recurrent PPO, pads its sequences at episodes' ends.
- Stable-Baselines3 preprocesses Atari frames in Python wrappers, not inside the emulator.
"""

import argparse
import importlib
import time
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from .rows import ACTION_SIZE, MUJOCO_TASK, RANDOM_FRAMES, ROWS, Row


def decaying(start: float) -> LinearSchedule:
    return LinearSchedule(start, end=0.0, end_fraction=1.0)


def ppo(library: ModuleType, row: Row) -> Any:
    return library.PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(MUJOCO_TASK)),
        learning_rate=decaying(3e-4),
        n_steps=2048,
        n_epochs=10,
        batch_size=row.batch_size,
        clip_range_vf=0.2,
        **common(row),
    )


def pong(library: ModuleType, row: Row) -> Any:
    return library.PPO(
        "CnnPolicy",
        VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", n_envs=8), 4),
        learning_rate=decaying(2.5e-4),
        n_steps=128,
        n_epochs=3,
        batch_size=row.batch_size,
        clip_range=0.1,
        clip_range_vf=0.1,
        ent_coef=0.01,
        **common(row),
    )


class MaskAsMethod(gymnasium.Wrapper):
    def action_masks(self) -> np.ndarray:
        taxi: Any = self.unwrapped
        return taxi.action_mask(taxi.s)


def masked(library: ModuleType, row: Row) -> Any:
    env = VecNormalize(make_vec_env("Taxi-v4", wrapper_class=MaskAsMethod), norm_obs=False)
    options = {"batch_size": row.batch_size, "clip_range_vf": 0.2, **common(row)}
    return importlib.import_module("sb3_contrib").MaskablePPO(
        "MlpPolicy", env, decaying(3e-4), **options
    )


def recurrent(library: ModuleType, row: Row) -> Any:
    env = VecNormalize(make_vec_env("CartPole-v1", n_envs=8))
    options = {"n_steps": 32, "n_epochs": 20, "batch_size": row.batch_size, **common(row)}
    options["policy_kwargs"]["lstm_hidden_size"] = 64
    return importlib.import_module("sb3_contrib").RecurrentPPO(
        "MlpLstmPolicy", env, decaying(1e-3), **options
    )


def a2c(library: ModuleType, row: Row) -> Any:
    env = VecNormalize(make_vec_env(MUJOCO_TASK))
    return library.A2C("MlpPolicy", env, decaying(7e-4), n_steps=5, ent_coef=1e-4, **common(row))


def dqn(library: ModuleType, row: Row) -> Any:
    model = library.DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.5e-4,
        buffer_size=10_000,
        train_freq=10,
        target_update_interval=500,
        **off_policy(row),
    )
    model.exploration_schedule = lambda _: 0.05
    return model


def dqn_early(library: ModuleType, row: Row) -> Any:
    """A random action skips the library's network but not ours, so here it does less work."""
    model = dqn(library, row)
    # Our schedule, which is in frames; the library's own is in shares of the run.
    model.exploration_schedule = lambda _: max(0.05, 1 - 0.95 * model.num_timesteps / 250_000)
    return model


def sac(library: ModuleType, row: Row) -> Any:
    return library.SAC("MlpPolicy", MUJOCO_TASK, 3e-4, **off_policy(row))


def td3(library: ModuleType, row: Row) -> Any:
    return library.TD3("MlpPolicy", MUJOCO_TASK, 3e-4, action_noise=noise(), **off_policy(row))


def ddpg(library: ModuleType, row: Row) -> Any:
    return library.DDPG("MlpPolicy", MUJOCO_TASK, 1e-3, action_noise=noise(), **off_policy(row))


def noise() -> NormalActionNoise:
    return NormalActionNoise(np.zeros(ACTION_SIZE), np.full(ACTION_SIZE, 0.1))


def common(row: Row) -> dict[str, Any]:
    return {"policy_kwargs": {"net_arch": list(row.hidden_sizes)}, "seed": 0, "device": "cpu"}


def off_policy(row: Row) -> dict[str, Any]:
    return {"learning_starts": RANDOM_FRAMES, "batch_size": row.batch_size, **common(row)}


MODELS = {
    make.__name__: make
    for make in (ppo, pong, masked, recurrent, a2c, dqn, dqn_early, sac, td3, ddpg)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["stable_baselines3", "sbx"])
    parser.add_argument("row", choices=MODELS)
    parser.add_argument("window", type=int)
    args = parser.parse_args()

    row = ROWS[args.row]
    model = MODELS[args.row](importlib.import_module(args.library), row)
    model.set_logger(Logger(folder=None, output_formats=[]))
    model.learn(row.warm_up)
    # SBX reads its losses back after each update, so no work is still queued when `learn` returns.
    began = time.perf_counter()
    model.learn(args.window, reset_num_timesteps=False)
    print((model.num_timesteps - row.warm_up) / (time.perf_counter() - began))


if __name__ == "__main__":
    main()
