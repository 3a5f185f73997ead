"""Soft Actor-Critic for discrete actions: off-policy.

Christodoulou (2019), arXiv:1910.07207. Every expectation over actions is an exact sum.
"""

import math

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class Actor(nn.Module):
    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.logits = MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU)

    def forward(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The most likely action: what is evaluated and exported."""
        return refrl.only_legal(self.logits(observation), action_mask).argmax(-1)


class Critics(nn.ModuleList):
    """Two Q networks. The result is [2, batch, actions]."""

    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__(
            MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU) for _ in range(2)
        )

    def forward(self, observation: Tensor) -> Tensor:
        return torch.stack([critic(observation) for critic in self])


class DiscreteSAC(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.n
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau = loss.gamma, loss.tau
        self.entropy_share = loss.target_entropy_share
        self.target_entropy = self.entropy_share * math.log(actions)

        self.actor = Actor(inputs, actions, hidden)
        self.critics = Critics(inputs, actions, hidden)
        self.target_critics = refrl.frozen_copy(self.critics)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(loss.initial_alpha)))
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.lr, eps=optim.eps)
        self.critic_optimizer = refrl.Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], optim.lr, eps=optim.eps
        )
        self.alpha_optimizer = refrl.Adam([self.log_alpha], optim.lr, eps=optim.eps)

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        logits = refrl.only_legal(self.actor.logits(self.encode(observation)), action_mask)
        return torch.distributions.Categorical(logits=logits).sample()

    def soft_value(
        self, critics: Critics, observation: Tensor, action_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """V = the sum over actions of pi (min Q - alpha log pi). Also the entropy."""
        log_probs = refrl.only_legal(self.actor.logits(observation), action_mask).log_softmax(-1)
        with torch.no_grad():
            q, alpha = critics(observation).amin(0), self.log_alpha.exp()
        entropy = -(log_probs.exp() * log_probs).sum(-1, keepdim=True)
        return (log_probs.exp() * q).sum(-1, keepdim=True) + alpha * entropy, entropy

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        next_state = self.encode(batch["next", "observation"])
        next_value, _ = self.soft_value(
            self.target_critics, next_state, batch.get(("next", "action_mask"))
        )
        discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
        return batch["next", "reward"] + discount * next_value

    def critic_loss(self, batch: TensorDict) -> Tensor:
        """The soft Bellman error, summed over both critics."""
        state, target = self.encode(batch["observation"]), self.td_target(batch)
        q = self.critics(state).gather(-1, batch["action"][:, None].expand(2, -1, 1))
        error = (q - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return (batch["priority_weight"] * error.square()).mean(1).sum()

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Minus the soft value. Also returns the policy's entropy."""
        state = self.encode(batch["observation"]).detach()
        value, entropy = self.soft_value(self.critics, state, batch.get("action_mask"))
        return -value.mean(), entropy.detach().mean()

    def alpha_loss(self, entropy: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """Written on log alpha, as in the author's code."""
        target = self.target_entropy
        if action_mask is not None:  # a share of all actions' entropy may be out of reach
            target = self.entropy_share * action_mask.sum(-1).log().mean()
        return self.log_alpha * (entropy - target)

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        critic_loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, critic_loss)
        actor_loss, entropy = self.actor_loss(batch)
        refrl.descend(self.actor_optimizer, actor_loss)
        alpha_loss = self.alpha_loss(entropy, batch.get("action_mask"))
        refrl.descend(self.alpha_optimizer, alpha_loss)
        refrl.soft_update(self.target_critics, self.critics, self.tau)
        return {
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "loss/alpha": alpha_loss,
            "train/alpha": self.log_alpha.exp(),
            "train/entropy": entropy,
        }


@refrl.main("discrete_config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images", "action_mask"))
    env.refuse(continuous="sac", multi_discrete="ppo")
    agent = DiscreteSAC(env.observation_spec, env.action_spec, cfg).to(run.device)
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, agent=agent, replay=replay, collector=collector)

    for steps in collector:
        agent.normalize.update(steps["observation"])
        replay.extend(steps)
        for batch in replay.batches_due():
            run.log_update(update(batch))
            replay.update_tensordict_priority(batch)
        run.advance(steps)


if __name__ == "__main__":
    main()
