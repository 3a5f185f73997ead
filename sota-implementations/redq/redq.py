"""Randomized Ensembled Double Q-learning: off-policy, few frames; bounded continuous actions.

Chen et al. (2021), arXiv:2101.05982: SAC with many critics and many updates for each frame.
With preset=droq, Hiraoka et al. (2022), arXiv:2110.02034.
Actions span -1 to 1 here; refrl scales them to the task's bounds.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP, TanhNormal

import refrl


class Actor(nn.Module):
    """A Gaussian squashed by tanh."""

    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.net = MLP(inputs, 2 * actions, num_cells=hidden, activation_class=nn.ReLU)
        for layer in list(self.net)[::2]:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised action, and its log-probability as [batch, 1]."""
        mean, log_std = self.net(observation).chunk(2, -1)
        action, log_prob = TanhNormal(mean, log_std.clamp(-20, 2).exp()).rsample_and_log_prob()
        return action, log_prob.unsqueeze(-1)

    def forward(self, observation: Tensor) -> Tensor:
        """The action without noise: what is evaluated and exported."""
        return self.net(observation).chunk(2, -1)[0].tanh()


class Ensemble(nn.Module):
    """Q networks with stacked weights, so a subset is an index. The result is [n, batch, 1]."""

    def __init__(self, inputs: int, network: DictConfig) -> None:
        super().__init__()
        size, hidden, self.dropout = network.num_critics, network.hidden_sizes, network.dropout
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise([inputs, *hidden, 1]):
            bound = math.sqrt(6 / (fan_in + fan_out))  # Xavier, drawn anew for every member
            self.weights.append(torch.empty(size, fan_in, fan_out).uniform_(-bound, bound))
            self.biases.append(torch.zeros(size, 1, fan_out))
        normed = hidden if network.layer_norm else []
        self.gains = nn.ParameterList(torch.ones(size, 1, width) for width in normed)
        self.shifts = nn.ParameterList(torch.zeros(size, 1, width) for width in normed)

    def forward(self, observation: Tensor, action: Tensor, subset: Tensor | None = None) -> Tensor:
        weights, biases, gains, shifts = (
            [stack if subset is None else stack[subset] for stack in stacks]
            for stacks in (self.weights, self.biases, self.gains, self.shifts)
        )
        x = torch.cat([observation, action], -1).expand(len(weights[0]), -1, -1)
        for depth in range(len(weights) - 1):
            x = torch.bmm(x, weights[depth]) + biases[depth]
            if self.dropout:  # always on: in DroQ's targets and its actor's loss too
                x = F.dropout(x, self.dropout)
            if gains:
                x = F.layer_norm(x, x.shape[-1:]) * gains[depth] + shifts[depth]
            x = x.relu()
        return torch.bmm(x, weights[-1]) + biases[-1]


class REDQ(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.shape[0]
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau = loss.gamma, loss.tau
        self.num_critics, self.subset_size = cfg.network.num_critics, loss.subset_size
        self.target_entropy = -actions / 2 if loss.target_entropy == "auto" else loss.target_entropy
        if self.subset_size > self.num_critics:
            raise refrl.InputError("loss.subset_size must not exceed network.num_critics.")

        self.actor = Actor(inputs, actions, hidden)
        self.critics = Ensemble(inputs + actions, cfg.network)
        self.target_critics = refrl.frozen_copy(self.critics)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(loss.initial_alpha)))
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.lr)
        self.critic_optimizer = refrl.Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], optim.lr
        )
        self.alpha_optimizer = refrl.Adam([self.log_alpha], optim.lr)

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor) -> Tensor:
        return self.actor.sample(self.encode(observation))[0]

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        """Algorithm 1: the minimum over a subset that is drawn afresh."""
        next_state = self.encode(batch["next", "observation"])
        draws = torch.rand(self.num_critics, device=self.log_alpha.device)
        subset = draws.topk(self.subset_size).indices
        next_action, log_prob = self.actor.sample(next_state)
        next_q = self.target_critics(next_state, next_action, subset).amin(0)
        discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
        return batch["next", "reward"] + discount * (next_q - self.log_alpha.exp() * log_prob)

    def critic_loss(self, batch: TensorDict) -> Tensor:
        """Every critic regresses on the same target."""
        state, target = self.encode(batch["observation"]), self.td_target(batch)
        error = (self.critics(state, batch["action"]) - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return (batch["priority_weight"] * error.square()).mean(1).sum()

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """SAC's loss, with the mean of all critics. Also returns an estimate of the entropy."""
        state = self.encode(batch["observation"]).detach()
        action, log_prob = self.actor.sample(state)
        q = self.critics(state, action).mean(0)
        return (self.log_alpha.detach().exp() * log_prob - q).mean(), -log_prob.detach().mean()

    def alpha_loss(self, entropy: Tensor) -> Tensor:
        """The temperature falls while the entropy is above its target."""
        return self.log_alpha * (entropy - self.target_entropy)

    def update_critics(self, batch: TensorDict) -> dict[str, Tensor]:
        loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, loss)
        refrl.soft_update(self.target_critics, self.critics, self.tau)
        return {"loss/critic": loss}

    def update_actor(self, batch: TensorDict) -> dict[str, Tensor]:
        actor_loss, entropy = self.actor_loss(batch)
        refrl.descend(self.actor_optimizer, actor_loss)
        alpha_loss = self.alpha_loss(entropy)
        refrl.descend(self.alpha_optimizer, alpha_loss)
        return {
            "loss/actor": actor_loss,
            "loss/alpha": alpha_loss,
            "train/alpha": self.log_alpha.exp(),
            "train/entropy": entropy,
        }


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images"))
    env.refuse(discrete="discrete_sac or dqn", multi_discrete="ppo", unbounded="ppo")
    agent = REDQ(env.observation_spec, env.action_spec, cfg).to(run.device)
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update_critics = run.accelerate(agent.update_critics)
    update_actor = run.accelerate(agent.update_actor)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, agent=agent, replay=replay, collector=collector)

    for steps in collector:
        agent.normalize.update(steps["observation"])
        replay.extend(steps)
        for batch in replay.batches_due():
            run.log_update(update_critics(batch))
            replay.update_tensordict_priority(batch)
            if run.updates % math.ceil(cfg.optim.utd_ratio) == 0:  # once a frame
                run.log(update_actor(batch))
        run.advance(steps)


if __name__ == "__main__":
    main()
