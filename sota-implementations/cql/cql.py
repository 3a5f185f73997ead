"""Conservative Q-Learning: from a dataset, then online if asked; bounded continuous actions.

Kumar et al. (2020), arXiv:2006.04779: CQL(H) on top of SAC, as in the authors' code.
Actions span -1 to 1 here; refrl scales them from and to the task's bounds.
"""

import math

import torch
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

    def distribution(self, state: Tensor) -> TanhNormal:
        mean, log_std = self.net(state).chunk(2, -1)
        return TanhNormal(mean, log_std.clamp(-5, 2).exp())

    def forward(self, state: Tensor) -> Tensor:
        """The action without noise: what is evaluated and exported."""
        return self.net(state).chunk(2, -1)[0].tanh()


class Critics(nn.ModuleList):
    """Two Q networks. The result is [2, ..., batch, 1]."""

    def __init__(self, inputs: int, hidden: list[int]) -> None:
        super().__init__(
            MLP(inputs, 1, num_cells=hidden, activation_class=nn.ReLU) for _ in range(2)
        )

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        pair = torch.cat([state, action], -1)
        return torch.stack([critic(pair) for critic in self])


class CQL(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.shape[0]
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau, self.num_actions = loss.gamma, loss.tau, loss.num_actions
        self.penalty_weight, self.threshold = loss.penalty_weight, loss.lagrange_threshold
        self.target_entropy = -actions if loss.target_entropy == "auto" else loss.target_entropy

        self.actor = Actor(inputs, actions, hidden)
        self.critics = Critics(inputs + actions, hidden)
        self.target_critics = refrl.frozen_copy(self.critics)
        self.log_alpha = nn.Parameter(torch.zeros(()))
        self.log_multiplier = nn.Parameter(torch.zeros(()))
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.actor_lr)
        self.alpha_optimizer = refrl.Adam([self.log_alpha], optim.actor_lr)
        self.critic_optimizer = refrl.Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], optim.critic_lr
        )
        self.multiplier_optimizer = refrl.Adam([self.log_multiplier], optim.critic_lr)

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor) -> Tensor:
        return self.actor.distribution(self.encode(observation)).sample()

    def q_and_target(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Unlike SAC's, the target has no entropy term."""
        with torch.no_grad():
            next_state = self.encode(batch["next", "observation"])
            next_q = self.target_critics(next_state, self.actor.distribution(next_state).sample())
            discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
            target = batch["next", "reward"] + discount * next_q.amin(0)
        return self.critics(self.encode(batch["observation"]), batch["action"]), target

    @torch.no_grad()
    def proposals(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Actions and log-densities: uniform, the policy at s and, in the authors' code, at s'."""
        shape = (self.num_actions, *batch["action"].shape)
        uniform = batch["action"].new_empty(shape).uniform_(-1, 1)
        draws = [(uniform, torch.full_like(uniform[..., 0], -uniform.shape[-1] * math.log(2)))]
        for observation in (batch["observation"], batch["next", "observation"]):
            policy = self.actor.distribution(self.encode(observation))
            draws.append(policy.rsample_and_log_prob((self.num_actions,)))
        actions, log_densities = zip(*draws, strict=True)
        return torch.cat(actions), torch.cat(log_densities).unsqueeze(-1)

    def penalty(self, batch: TensorDict, q: Tensor) -> Tensor:
        """Equation 4 for each critic, with the importance sampling of Appendix F."""
        actions, log_densities = self.proposals(batch)
        state = self.encode(batch["observation"])  # all are scored at s
        states = state.expand(len(actions), -1, -1)
        soft_maximum = (self.critics(states, actions) - log_densities).logsumexp(1)
        return self.penalty_weight * (soft_maximum - q).mean((1, 2))

    def critic_losses(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """The Bellman error, summed over both critics, and each critic's penalty."""
        q, target = self.q_and_target(batch)
        error = (q - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return (batch["priority_weight"] * error.square()).mean(1).sum(), self.penalty(batch, q)

    def actor_loss(self, batch: TensorDict, cloning: bool) -> tuple[Tensor, Tensor]:
        """SAC's loss, or at first the likelihood of the data. Also an estimate of the entropy."""
        state = self.encode(batch["observation"]).detach()
        policy = self.actor.distribution(state)
        action, log_prob = policy.rsample_and_log_prob()
        if cloning:
            gain = policy.log_prob(batch["action"])
        else:
            gain = self.critics(state, action).amin(0).squeeze(-1)
        return (self.log_alpha.detach().exp() * log_prob - gain).mean(), -log_prob.detach().mean()

    def alpha_loss(self, entropy: Tensor) -> Tensor:
        """The temperature falls while the entropy is above its target."""
        return self.log_alpha * (entropy - self.target_entropy)

    def update(self, batch: TensorDict, cloning: bool = False) -> dict[str, Tensor]:
        critic_loss, penalty = self.critic_losses(batch)
        multiplier = self.log_multiplier.exp().clamp(max=1e6)
        refrl.descend(self.critic_optimizer, critic_loss + multiplier.detach() * penalty.sum())
        if self.threshold is not None:  # the multiplier rises while the penalty is above it
            excess = penalty.detach().mean() - self.threshold
            refrl.descend(self.multiplier_optimizer, -multiplier * excess)
        actor_loss, entropy = self.actor_loss(batch, cloning)
        refrl.descend(self.actor_optimizer, actor_loss)
        alpha_loss = self.alpha_loss(entropy)
        refrl.descend(self.alpha_optimizer, alpha_loss)
        refrl.soft_update(self.target_critics, self.critics, self.tau)
        return {
            "loss/critic": critic_loss,
            "loss/penalty": penalty.sum(),
            "loss/actor": actor_loss,
            "loss/alpha": alpha_loss,
            "train/alpha": self.log_alpha.exp(),
            "train/entropy": entropy,
            "train/multiplier": multiplier,
        }

    def diagnose(self, batch: TensorDict) -> dict[str, Tensor]:
        q, target = self.q_and_target(batch)
        return {"q": q, "td_error": (q - target).abs()}


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    data = refrl.load_dataset(cfg)
    env = refrl.make_env(cfg, data, accept=("structured", "float_images"))
    env.refuse(discrete="discrete_cql", multi_discrete="ppo", unbounded="ppo")
    agent = CQL(env.observation_spec, env.action_spec, cfg).to(run.device)
    if data:
        agent.normalize.update(data.transitions["observation"])
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, agent.diagnose, agent=agent, replay=replay, collector=collector)

    def learn(batch: TensorDict) -> None:
        cloning = data is not None and run.updates < cfg.loss.cloning_steps
        run.log_update(update(batch, cloning))
        replay.update_tensordict_priority(batch)

    while data and run.step < cfg.optim.gradient_steps:
        learn(replay.sample())
        run.advance()

    for steps in collector:
        replay.extend(steps)
        for batch in replay.batches_due():
            learn(batch)
        run.advance(steps)


if __name__ == "__main__":
    main()
