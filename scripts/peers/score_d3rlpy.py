"""Train d3rlpy with a run's settings, on its Minari dataset, and print the score.

Where it differs: its IQL steps the critics and V together, before the actor; its cloning is the
squared error of a deterministic actor, at a constant rate; and it drops a time-out's last row.
"""

from typing import Any

import d3rlpy
import gymnasium
import minari
import numpy as np
from d3rlpy.dataset import TransitionMiniBatch

from peers.settings import print_score


class StackedDataset(d3rlpy.dataset.MDPDataset):
    """Draws the same batches, from rows that are stacked once and not at every step."""

    def __init__(self, *columns: Any) -> None:
        super().__init__(*columns)
        rows = [self.transition_picker(*self.buffer[i]) for i in range(self.transition_count)]
        self.columns = vars(TransitionMiniBatch.from_transitions(rows)) | {
            "transitions": np.array(rows)
        }

    def sample_transition_batch(self, batch_size: int) -> Any:
        rows = np.random.randint(self.transition_count, size=batch_size)
        return TransitionMiniBatch(**{name: each[rows] for name, each in self.columns.items()})


def read_dataset(name: str) -> Any:
    """d3rlpy's own reader keeps each episode's last observation, which shifts all later rows."""
    episodes = list(minari.load_dataset(name))
    return StackedDataset(
        np.concatenate([each.observations[:-1] for each in episodes], dtype=np.float32),
        np.concatenate([each.actions for each in episodes], dtype=np.float32),
        np.concatenate([each.rewards for each in episodes], dtype=np.float32),
        np.concatenate([each.terminations for each in episodes]),
        np.concatenate([each.truncations & ~each.terminations for each in episodes]),
    )


def configure(algorithm: str, cfg: Any) -> Any:
    loss, optim = cfg.loss, cfg.optim
    layers = d3rlpy.models.VectorEncoderFactory(cfg.network.hidden_sizes)
    shared: dict[str, Any] = {"batch_size": optim.batch_size}
    if cfg.network.normalize_observations:
        shared["observation_scaler"] = d3rlpy.preprocessing.StandardObservationScaler()
    if algorithm == "iql" and loss.inverse_temperature == 0:
        return d3rlpy.algos.BCConfig(learning_rate=optim.lr, encoder_factory=layers, **shared)
    shared |= {"gamma": loss.gamma, "tau": loss.tau}
    shared |= {"actor_encoder_factory": layers, "actor_learning_rate": optim.lr}
    shared |= {"critic_encoder_factory": layers, "critic_learning_rate": optim.lr}
    if algorithm == "td3_bc":
        return d3rlpy.algos.TD3PlusBCConfig(alpha=loss.q_weight, **shared)
    cosine = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=optim.gradient_steps)
    return d3rlpy.algos.IQLConfig(
        value_encoder_factory=layers,
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=cosine),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        expectile=loss.expectile,
        weight_temp=loss.inverse_temperature,
        max_weight=loss.max_weight,
        **shared,
    )


def train_and_score(algorithm: str, cfg: Any) -> float:
    d3rlpy.seed(cfg.seed)
    learner = configure(algorithm, cfg).create(device="cpu:0")
    learner.fit(
        read_dataset(cfg.dataset),
        n_steps=cfg.optim.gradient_steps,
        n_steps_per_epoch=cfg.optim.gradient_steps,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    env = gymnasium.make(cfg.env.name)
    env.reset(seed=1000 + cfg.seed)
    return d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, cfg.eval.episodes)


if __name__ == "__main__":
    print_score(train_and_score)
