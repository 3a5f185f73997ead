"""SAC with Hindsight Experience Replay: for tasks with a goal that is seldom reached.

Andrychowicz et al. (2017), arXiv:1707.01495. The agent is that of sac.py; `relabel` is the method.
The task follows Gymnasium's convention: `achieved_goal`, `desired_goal` and `compute_reward`.
"""

import math

import torch
import torch.nn.functional as F
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP, TanhNormal

import refrl


class Actor(nn.Module):
    """A Gaussian squashed by tanh (Appendix C)."""

    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.net = MLP(inputs, 2 * actions, num_cells=hidden, activation_class=nn.ReLU)

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised action, and its log-probability as [batch, 1]."""
        mean, scale = self.net(observation).chunk(2, -1)
        action, log_prob = TanhNormal(mean, F.softplus(scale) + 1e-5).rsample_and_log_prob()
        return action, log_prob.unsqueeze(-1)

    def forward(self, observation: Tensor) -> Tensor:
        """The action without noise: what is evaluated and exported."""
        return self.net(observation).chunk(2, -1)[0].tanh()


class Critics(nn.ModuleList):
    """Two Q networks. The result is [2, batch, 1]."""

    def __init__(self, inputs: int, hidden: list[int]) -> None:
        super().__init__(
            MLP(inputs, 1, num_cells=hidden, activation_class=nn.ReLU) for _ in range(2)
        )

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        pair = torch.cat([observation, action], -1)
        return torch.stack([critic(pair) for critic in self])


class SAC(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.shape[0]
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau = loss.gamma, loss.tau
        self.target_entropy = -actions if loss.target_entropy == "auto" else loss.target_entropy

        self.actor = Actor(inputs, actions, hidden)
        self.critics = Critics(inputs + actions, hidden)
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

    def soft_value(self, critics: Critics, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 3, from one sampled action: V = min Q - alpha log pi. Also returns log pi."""
        action, log_prob = self.actor.sample(observation)
        alpha = self.log_alpha.detach().exp()
        return critics(observation, action).amin(0) - alpha * log_prob, log_prob

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        next_state = self.encode(batch["next", "observation"])
        next_value, _ = self.soft_value(self.target_critics, next_state)
        discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
        return batch["next", "reward"] + discount * next_value

    def critic_loss(self, batch: TensorDict) -> Tensor:
        """Equation 5, summed over both critics."""
        state, target = self.encode(batch["observation"]), self.td_target(batch)
        error = (self.critics(state, batch["action"]) - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return 0.5 * (batch["priority_weight"] * error.square()).mean(1).sum()

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Equation 9. Also returns an estimate of the policy's entropy."""
        value, log_prob = self.soft_value(self.critics, self.encode(batch["observation"]).detach())
        return -value.mean(), -log_prob.detach().mean()

    def alpha_loss(self, entropy: Tensor) -> Tensor:
        """Equation 18: the temperature falls while the entropy is above its target."""
        return self.log_alpha.exp() * (entropy - self.target_entropy)

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        """One gradient step of Algorithm 1."""
        critic_loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, critic_loss)
        actor_loss, entropy = self.actor_loss(batch)
        refrl.descend(self.actor_optimizer, actor_loss)
        alpha_loss = self.alpha_loss(entropy)
        refrl.descend(self.alpha_optimizer, alpha_loss)
        refrl.soft_update(self.target_critics, self.critics, self.tau)
        return {
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "loss/alpha": alpha_loss,
            "train/alpha": self.log_alpha.exp(),
            "train/entropy": entropy,
        }


def relabel(episode: TensorDict, goals: refrl.Goals, copies: int) -> TensorDict:
    """Section 4.5, `future`: each step again, aimed at goals that its episode went on to reach."""
    step = torch.arange(len(episode)).repeat(copies)
    future = step + (torch.rand(len(step)) * (len(episode) - step)).long()  # its own result too
    rows, goal = episode[step], goals.achieved(episode["next", "observation"])[future]
    rows["next", "reward"], rows["next", "terminated"] = goals.outcome(rows, goal)
    rows["next", "done"] = rows["next", "terminated"] | rows["next", "truncated"]
    for key in ("observation", ("next", "observation")):
        rows[key] = goals.replace(rows[key], goal)
    return rows


@refrl.main("her_config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images"))
    env.refuse(discrete="dqn", multi_discrete="ppo", unbounded="ppo")
    if cfg.replay_buffer.n_step > 1 or cfg.reward.densify:
        raise refrl.InputError("Hindsight needs replay_buffer.n_step=1 and reward.densify=false.")
    goals = refrl.Goals(env)
    agent = SAC(env.observation_spec, env.action_spec, cfg).to(run.device)
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, agent=agent, replay=replay, goals=goals, collector=collector)

    for steps in collector:
        agent.normalize.update(steps["observation"])
        replay.extend(steps)
        for episode in goals.episodes(steps):
            rows = relabel(episode, goals, cfg.hindsight.copies)
            agent.normalize.update(rows["observation"])  # real goals may all be the same
            replay.extend(rows)
        for batch in replay.batches_due():
            run.log_update(update(batch))
            replay.update_tensordict_priority(batch)
        run.advance(steps)


if __name__ == "__main__":
    main()
