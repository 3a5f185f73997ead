"""CrossQ: off-policy, few frames; bounded continuous actions.

Bhatt et al. (2024), arXiv:1902.05605: SAC with batch renormalisation in place of target networks.
Actions span -1 to 1 here; refrl scales them to the task's bounds.
"""

import math
from itertools import pairwise

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import TanhNormal

import refrl


class BatchRenorm(nn.Module):
    """Ioffe (2017), Algorithm 1. For its first `warm_up` batches, it is batch normalisation."""

    def __init__(self, size: int, warm_up: int) -> None:
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.running_mean = nn.Buffer(torch.zeros(size))
        self.running_var = nn.Buffer(torch.ones(size))
        self.batches, self.warm_up = nn.Buffer(torch.tensor(0)), warm_up

    def forward(self, x: Tensor, on_batch: bool) -> Tensor:
        """With `on_batch`, by the batch's own statistics, which also move the running ones."""
        running_std = (self.running_var + 1e-3).sqrt()
        if not on_batch:
            return (x - self.running_mean) / running_std * self.gain + self.shift
        mean = x.mean(0)
        var = (x - mean).square().mean(0)
        std = (var + 1e-3).sqrt()
        with torch.no_grad():
            is_warm = self.batches >= self.warm_up
            r = torch.where(is_warm, (std / running_std).clamp(1 / 3, 3), 1)
            d = torch.where(is_warm, ((mean - self.running_mean) / running_std).clamp(-5, 5), 0)
            self.running_mean.lerp_(mean, 0.01)
            self.running_var.lerp_(var, 0.01)
            self.batches.add_(1)
        return ((x - mean) * (r / std) + d) * self.gain + self.shift


class Network(nn.Module):
    """An MLP that renormalises its input, and the result of each ReLU."""

    def __init__(self, sizes: list[int], warm_up: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(BatchRenorm(size, warm_up) for size in sizes[:-1])
        layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
        for layer in layers:  # LeCun's normal, cut at two deviations as in the authors' Flax
            std = layer.in_features**-0.5 / 0.8796
            nn.init.trunc_normal_(layer.weight, 0, std, -2 * std, 2 * std)
            nn.init.zeros_(layer.bias)
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, on_batch: bool = False) -> Tensor:
        for depth, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            x = layer(norm(x.relu() if depth else x, on_batch))
        return x


class Actor(nn.Module):
    """A Gaussian squashed by tanh."""

    def __init__(self, inputs: int, actions: int, hidden: list[int], warm_up: int) -> None:
        super().__init__()
        self.net = Network([inputs, *hidden, 2 * actions], warm_up)

    def sample(self, state: Tensor, on_batch: bool = False) -> tuple[Tensor, Tensor]:
        """A reparameterised action, and its log-probability as [batch, 1]."""
        mean, log_std = self.net(state, on_batch).chunk(2, -1)
        action, log_prob = TanhNormal(mean, log_std.clamp(-20, 2).exp()).rsample_and_log_prob()
        return action, log_prob.unsqueeze(-1)

    def forward(self, state: Tensor) -> Tensor:
        """The action without noise: what is evaluated and exported."""
        return self.net(state).chunk(2, -1)[0].tanh()


class Critics(nn.ModuleList):
    """Two Q networks. The result is [2, batch, 1]."""

    def __init__(self, inputs: int, hidden: list[int], warm_up: int) -> None:
        super().__init__(Network([inputs, *hidden, 1], warm_up) for _ in range(2))

    def forward(self, state: Tensor, action: Tensor, on_batch: bool = False) -> Tensor:
        pair = torch.cat([state, action], -1)
        return torch.stack([critic(pair, on_batch) for critic in self])


class CrossQ(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.shape[0]
        network, loss, optim = cfg.network, cfg.loss, cfg.optim
        self.gamma, betas = loss.gamma, (optim.beta1, 0.999)
        self.target_entropy = -actions if loss.target_entropy == "auto" else loss.target_entropy

        self.actor = Actor(inputs, actions, list(network.actor_sizes), network.renorm_after)
        self.critics = Critics(inputs + actions, list(network.hidden_sizes), network.renorm_after)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(loss.initial_alpha)))
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.lr, betas=betas)
        self.critic_optimizer = refrl.Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], optim.lr, betas=betas
        )
        self.alpha_optimizer = refrl.Adam([self.log_alpha], optim.lr)

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor) -> Tensor:
        return self.actor.sample(self.encode(observation))[0]

    def critic_loss(self, batch: TensorDict) -> Tensor:
        """Both pairs pass as one batch, so that they share its statistics. That is the method."""
        state, next_state = map(self.encode, (batch["observation"], batch["next", "observation"]))
        with torch.no_grad():
            next_action, log_prob = self.actor.sample(next_state)
        states, actions = torch.cat([state, next_state]), torch.cat([batch["action"], next_action])
        q, next_q = self.critics(states, actions, on_batch=True).chunk(2, 1)
        with torch.no_grad():
            next_value = next_q.amin(0) - self.log_alpha.exp() * log_prob
            discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
            target = batch["next", "reward"] + discount * next_value
        error = (q - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return 0.5 * (batch["priority_weight"] * error.square()).mean(1).sum()

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """SAC's loss, by the critics' running statistics. Also returns the entropy's estimate."""
        state = self.encode(batch["observation"]).detach()
        action, log_prob = self.actor.sample(state, on_batch=True)
        q = self.critics(state, action).amin(0)
        return (self.log_alpha.detach().exp() * log_prob - q).mean(), -log_prob.detach().mean()

    def update_critics(self, batch: TensorDict) -> dict[str, Tensor]:
        loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, loss)
        return {"loss/critic": loss}

    def update_actor(self, batch: TensorDict) -> dict[str, Tensor]:
        """The temperature follows: it falls while the entropy is above its target."""
        actor_loss, entropy = self.actor_loss(batch)
        refrl.descend(self.actor_optimizer, actor_loss)
        alpha_loss = self.log_alpha.exp() * (entropy - self.target_entropy)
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
    agent = CrossQ(env.observation_spec, env.action_spec, cfg).to(run.device)
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update_critics = run.accelerate(agent.update_critics)
    update_actor = run.accelerate(agent.update_actor)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, agent=agent, replay=replay, collector=collector)

    actor_delay = cfg.optim.actor_delay
    for steps in collector:
        agent.normalize.update(steps["observation"])
        replay.extend(steps)
        for batch in replay.batches_due():
            run.log_update(update_critics(batch))
            replay.update_tensordict_priority(batch)
            if run.updates % actor_delay == 0:
                run.log(update_actor(batch))
        run.advance(steps)


if __name__ == "__main__":
    main()
