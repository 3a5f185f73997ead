"""Proximal Policy Optimization: on-policy; any action space, vectors or images.

Schulman et al. (2017), arXiv:1707.06347, with the details of OpenAI's `ppo2` code.
"""

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torch.distributions import Distribution
from torchrl.data import TensorSpec
from torchrl.modules import MLP, IndependentNormal

import refrl


class GaussianHead(nn.Module):
    """An unsquashed Gaussian whose deviation does not depend on the state."""

    def __init__(self, in_features: int, action_spec: TensorSpec) -> None:
        super().__init__()
        self.mean = nn.Linear(in_features, action_spec.shape[0])
        self.log_std = nn.Parameter(torch.zeros(action_spec.shape))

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
        head = GaussianHead if action_spec.dtype.is_floating_point else refrl.CategoricalHead
        self.policy_head, self.value_head = head(width, action_spec), nn.Linear(width, 1)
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


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """Equation 7: no gain from moving the probability ratio further than `clip` from 1."""
    ratio = log_ratio.exp()
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: Tensor | None) -> Tensor:
    """Half the squared error; with `clip`, no gain from moving the value further than that."""
    error = (value - target).square()
    if clip is not None:
        clipped = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.max(error, (clipped - target).square())
    return 0.5 * error.mean()


class PPO(nn.Module):
    clip: Tensor

    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.network = ActorCritic(observation_spec, action_spec, cfg.network)
        self.optimizer = refrl.Adam(self.network.parameters(), cfg.optim.lr, eps=cfg.optim.eps)
        self.register_buffer("clip", torch.tensor(float(cfg.loss.clip_epsilon)))

    def anneal(self, remaining: float) -> None:
        cfg = self.cfg
        refrl.set_lr(self.optimizer, cfg.optim.lr * (remaining if cfg.optim.anneal_lr else 1))
        self.clip.fill_(cfg.loss.clip_epsilon * (remaining if cfg.loss.anneal_clip else 1))

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> dict[str, Tensor]:
        self.network.normalize.update(observation)
        state = self.network.normalize(observation)
        policy, value = self.network.policy_and_value(state, action_mask)
        action = policy.sample()  # stored as drawn; only the environment gets it clipped
        log_prob = policy.log_prob(action)
        return {"action": action, "action_log_prob": log_prob, "state": state, "state_value": value}

    @torch.no_grad()
    def with_advantages(self, steps: TensorDict) -> TensorDict:
        """Equations 11 and 12, on a rollout [env, time]. Keeps only what the update reads."""
        cfg, value = self.cfg.loss, steps["state_value"]
        # The next step holds the next value, except where an episode or the rollout ends.
        next_value, ends = value.roll(-1, dims=1), steps["next", "done"].squeeze(-1).clone()
        ends[:, -1] = True
        last_states = self.network.normalize(steps["next", "observation"][ends])
        _, next_value[ends] = self.network.policy_and_value(last_states)
        steps["advantage"], steps["value_target"] = refrl.estimate_advantage(
            steps, value, next_value, cfg.advantage, cfg.gamma, cfg.lmbda
        )
        return steps.exclude("observation", "is_init", "next")

    def losses(self, batch: TensorDict) -> dict[str, Tensor]:
        cfg, advantage = self.cfg.loss, batch["advantage"].squeeze(-1)
        if cfg.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        policy, value = self.network.policy_and_value(batch["state"], batch.get("action_mask"))
        log_ratio = policy.log_prob(batch["action"]) - batch["action_log_prob"]
        old_value, target = batch["state_value"], batch["value_target"]
        value_clip = self.clip if cfg.clip_value else None
        return {
            "loss/actor": clipped_surrogate_loss(log_ratio, advantage, self.clip),
            "loss/value": value_loss(value, old_value, target, value_clip),
            "train/entropy": policy.entropy().mean(),
            "train/approx_kl": (log_ratio.exp() - 1 - log_ratio).mean(),
        }

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        """One gradient step on equation 9."""
        cfg, terms = self.cfg, self.losses(batch)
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
    agent = PPO(env.observation_spec, env.action_spec, cfg).to(run.device)
    scale_rewards = refrl.RewardScaler(env.num_envs, cfg.loss.gamma, cfg.reward.normalize)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    run.track(env, agent.network, agent=agent, scale_rewards=scale_rewards, collector=collector)

    for steps in collector:
        agent.anneal(1 - run.progress)
        rollout = agent.with_advantages(scale_rewards(steps))
        for _ in range(cfg.optim.epochs):
            for batch in refrl.minibatches(rollout, cfg.optim.batch_size):
                run.log_update(update(batch))
        run.advance(steps)


if __name__ == "__main__":
    main()
