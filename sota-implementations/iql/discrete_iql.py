"""Implicit Q-Learning for discrete actions: from a dataset, then online if asked.

Kostrikov et al. (2022), arXiv:2110.06169, with a categorical policy.
"""

import math
import warnings

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torch.distributions import Categorical
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class Actor(nn.Module):
    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.logits = MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU)

    def distribution(self, state: Tensor, action_mask: Tensor | None = None) -> Categorical:
        return Categorical(logits=refrl.only_legal(self.logits(state), action_mask))

    def forward(self, state: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The most likely action: what is evaluated and exported."""
        return refrl.only_legal(self.logits(state), action_mask).argmax(-1)


class Critics(nn.ModuleList):
    """Two Q networks with an output for each action. The result is [2, batch, 1]."""

    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__(
            MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU) for _ in range(2)
        )

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.stack([critic(state).gather(-1, action[:, None]) for critic in self])


class DiscreteIQL(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.n
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau, self.expectile = loss.gamma, loss.tau, loss.expectile
        self.beta, self.max_weight = loss.inverse_temperature, loss.max_weight
        self.reward_shift = cfg.reward.shift
        scale = cfg.reward.scale  # `auto` is a buffer, so that init_from brings it with the critics
        self.reward_scale = nn.Buffer(torch.ones(())) if scale == "auto" else scale

        self.actor = Actor(inputs, actions, hidden)
        self.critics = Critics(inputs, actions, hidden)
        self.value = MLP(inputs, 1, num_cells=hidden, activation_class=nn.ReLU)
        refrl.orthogonal_init(self)
        self.target_critics = refrl.frozen_copy(self.critics)
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.lr)
        self.critic_optimizer = refrl.Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], optim.lr
        )
        self.value_optimizer = refrl.Adam(self.value.parameters(), optim.lr)

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self.actor.distribution(self.encode(observation), action_mask).sample()

    def value_loss(self, batch: TensorDict, q: Tensor) -> Tensor:
        """Equation 5: V becomes an upper expectile of Q over the actions in the data."""
        error = q - self.value(self.encode(batch["observation"]).detach())
        return (torch.where(error > 0, self.expectile, 1 - self.expectile) * error.square()).mean()

    def actor_loss(self, batch: TensorDict, q: Tensor) -> Tensor:
        """Equation 7: clone the data, weighted by its advantage."""
        state = self.encode(batch["observation"]).detach()
        with torch.no_grad():
            weight = (self.beta * (q - self.value(state))).exp().clamp(max=self.max_weight)
        log_prob = self.actor.distribution(state, batch.get("action_mask")).log_prob(
            batch["action"]
        )
        return -(weight.squeeze(-1) * log_prob).mean()

    def q_and_target(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            reward = self.reward_scale * batch["next", "reward"] + self.reward_shift
            discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
            target = reward + discount * self.value(self.encode(batch["next", "observation"]))
        return self.critics(self.encode(batch["observation"]), batch["action"]), target

    def critic_loss(self, batch: TensorDict) -> Tensor:
        """Equation 6, summed over both critics. No action outside the data is ever scored."""
        q, target = self.q_and_target(batch)
        error = (q - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return (batch["priority_weight"] * error.square()).mean(1).sum()

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        """In the authors' order: V, the actor, Q, the target."""
        state = self.encode(batch["observation"]).detach()
        q = self.target_critics(state, batch["action"]).amin(0)
        value_loss = self.value_loss(batch, q)
        refrl.descend(self.value_optimizer, value_loss)
        actor_loss = self.actor_loss(batch, q)
        refrl.descend(self.actor_optimizer, actor_loss)
        critic_loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, critic_loss)
        refrl.soft_update(self.target_critics, self.critics, self.tau)
        return {
            "loss/value": value_loss,
            "loss/actor": actor_loss,
            "loss/critic": critic_loss,
            "train/q": q.mean(),
        }

    def clone(self, batch: TensorDict) -> dict[str, Tensor]:
        """The update at beta 0, where every weight is 1 whatever the critics say."""
        policy = self.actor.distribution(
            self.encode(batch["observation"]), batch.get("action_mask")
        )
        loss = -policy.log_prob(batch["action"]).mean()
        refrl.descend(self.actor_optimizer, loss)
        batch["td_error"] = torch.ones_like(batch["priority_weight"])  # no row comes first
        return {"loss/actor": loss}

    def diagnose(self, batch: TensorDict) -> dict[str, Tensor]:
        """With `reward.scale` taken out again, to compare with the returns in the data."""
        q, target = self.q_and_target(batch)
        return {"q": q / self.reward_scale, "td_error": (q - target).abs() / self.reward_scale}


@refrl.main("discrete_config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    data = refrl.load_dataset(cfg, discrete=True)
    env = refrl.make_env(cfg, data, accept=("structured", "float_images", "action_mask"))
    env.refuse(continuous="iql", multi_discrete="ppo")
    agent = DiscreteIQL(env.observation_spec, env.action_spec, cfg).to(run.device)
    if data:
        agent.normalize.update(data.transitions["observation"])
        spread = data.episode_returns.max() - data.episode_returns.min()
        if cfg.reward.scale == "auto" and spread > 0:  # best and worst episode, 1000 apart
            agent.reward_scale.fill_(1000 / float(spread))
    elif agent.beta == 0:
        warnings.warn("With dataset=null, cloning copies the agent's own actions.", stacklevel=1)
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    needs_critics = agent.beta > 0 or list(agent.encoder.parameters())
    update = run.accelerate(agent.update if needs_critics else agent.clone)
    diagnose = agent.diagnose if needs_critics else None
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, diagnose, agent=agent, replay=replay, collector=collector)

    def learn(batch: TensorDict) -> None:
        run.log_update(update(batch))
        replay.update_tensordict_priority(batch)

    gradient_steps, lr, anneal_lr = cfg.optim.gradient_steps, cfg.optim.lr, cfg.optim.anneal_lr
    while data and run.step < gradient_steps:
        if anneal_lr:
            cosine = (1 + math.cos(math.pi * run.step / gradient_steps)) / 2
            refrl.set_lr(agent.actor_optimizer, lr * cosine)
        learn(replay.sample())
        run.advance()

    for steps in collector:
        refrl.set_lr(agent.actor_optimizer, lr)  # the authors fine-tune without decay
        replay.extend(steps)
        for batch in replay.batches_due():
            learn(batch)
        run.advance(steps)


if __name__ == "__main__":
    main()
