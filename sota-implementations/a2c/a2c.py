"""Advantage Actor-Critic: on-policy; any action space, vectors or images.

The synchronous form of Mnih et al. (2016), arXiv:1602.01783, as in OpenAI's `a2c` code.
"""

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torch.distributions import Distribution
from torchrl.data import TensorSpec, Unbounded
from torchrl.modules import MLP, IndependentNormal

import refrl


class GaussianHead(nn.Module):
    """An unsquashed Gaussian whose deviation does not depend on the state."""

    def __init__(self, in_features: int, action_spec: TensorSpec, log_std: float) -> None:
        super().__init__()
        self.mean = nn.Linear(in_features, action_spec.shape[0])
        self.log_std = nn.Parameter(torch.full(action_spec.shape, float(log_std)))

    def forward(self, features: Tensor, action_mask: None = None) -> Distribution:
        return IndependentNormal(self.mean(features), self.log_std.exp())


class ActorCritic(nn.Module):
    """Two separate tanh networks for vectors; one shared convolutional trunk for images."""

    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.normalize_observations)
        self.actor: nn.Module = nn.Identity()
        self.critic: nn.Module = nn.Identity()
        if observation_spec.ndim == 3:
            self.trunk = refrl.ImageEncoder(observation_spec)
            width = self.trunk.out_features
        else:
            self.trunk = refrl.make_encoder(observation_spec)
            inputs, (*hidden, width) = self.trunk.out_features, cfg.hidden_sizes
            self.actor = MLP(inputs, width, num_cells=hidden, activate_last_layer=True)
            self.critic = MLP(inputs, width, num_cells=hidden, activate_last_layer=True)
        self.policy_head = (
            GaussianHead(width, action_spec, cfg.initial_log_std)
            if action_spec.dtype.is_floating_point
            else refrl.CategoricalHead(width, action_spec)
        )
        self.value_head = nn.Linear(width, 1)
        refrl.orthogonal_init(self)
        refrl.orthogonal_init(self.policy_head, gain=0.01)
        refrl.orthogonal_init(self.value_head, gain=1.0)

    def policy_and_value(
        self, state: Tensor, action_mask: Tensor | None = None
    ) -> tuple[Distribution, Tensor]:
        features = self.trunk(state)
        policy = self.policy_head(self.actor(features), action_mask)
        return policy, self.value_head(self.critic(features))

    def forward(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The most likely action: what is evaluated and exported."""
        features = self.actor(self.trunk(self.normalize(observation)))
        return self.policy_head(features, action_mask).mode


class A2C(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.network = ActorCritic(observation_spec, action_spec, cfg.network)
        self.targets = refrl.Normalizer(Unbounded(1), cfg.reward.normalize == "targets")
        self.optimizer = refrl.RMSprop(
            self.network.parameters(),
            cfg.optim.lr,
            cfg.optim.decay,
            cfg.optim.eps,
            initial_square=1.0 if cfg.optim.tensorflow else 0.0,
            eps_outside=not cfg.optim.tensorflow,
        )

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        self.network.normalize.update(observation)
        policy, _ = self.network.policy_and_value(self.network.normalize(observation), action_mask)
        return policy.sample()  # stored as drawn; only the environment gets it clipped

    def losses(self, steps: TensorDict) -> dict[str, Tensor]:
        """Section 4 of the paper, on a rollout [env, time]."""
        cfg, network = self.cfg.loss, self.network
        state = network.normalize(steps["observation"])
        policy, value = network.policy_and_value(state, steps.get("action_mask"))
        with torch.no_grad():
            next_state = network.normalize(steps["next", "observation"])
            _, next_value = network.policy_and_value(next_state)
            unit = (self.targets.var + 1e-8).sqrt().to(value)  # the critic's; 1 if switched off
            advantage, target = refrl.estimate_advantage(
                steps, unit * value, unit * next_value, cfg.advantage, cfg.gamma, cfg.lmbda
            )
            self.targets.update(target)
        return {
            "loss/actor": -(policy.log_prob(steps["action"]) * advantage.squeeze(-1)).mean(),
            "loss/value": (value - target / unit).square().mean(),
            "train/entropy": policy.entropy().mean(),
        }

    def update(self, steps: TensorDict) -> dict[str, Tensor]:
        cfg, terms = self.cfg, self.losses(steps)
        loss = (
            terms["loss/actor"]
            + cfg.loss.critic_coeff * terms["loss/value"]
            - cfg.loss.entropy_coeff * terms["train/entropy"]
        )
        refrl.descend(self.optimizer, loss, cfg.optim.max_grad_norm)
        return terms


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images", "action_mask"))
    agent = A2C(env.observation_spec, env.action_spec, cfg).to(run.device)
    scale_rewards = refrl.RewardScaler(env.num_envs, cfg.loss.gamma, cfg.reward.normalize is True)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    run.track(env, agent.network, agent=agent, scale_rewards=scale_rewards, collector=collector)

    lr, anneal_lr = cfg.optim.lr, cfg.optim.anneal_lr
    for steps in collector:
        if anneal_lr:
            refrl.set_lr(agent.optimizer, lr * (1 - run.progress))
        run.log_update(update(scale_rewards(steps)))
        run.advance(steps)


if __name__ == "__main__":
    main()
