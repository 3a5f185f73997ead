"""Deep Deterministic Policy Gradient: off-policy, deterministic; bounded continuous actions.

Lillicrap et al. (2016), arXiv:1509.02971.
Actions span -1 to 1 here; refrl scales them, and so the noise, to the task's bounds.
"""

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class Critic(nn.Module):
    """With `late_action`, the action skips the first hidden layer, as in the paper."""

    def __init__(self, inputs: int, actions: int, hidden: list[int], late_action: bool) -> None:
        super().__init__()
        self.encoder: nn.Module = nn.Identity()
        if late_action:
            self.encoder = nn.Sequential(nn.Linear(inputs, hidden[0]), nn.ReLU())
            inputs, *hidden = hidden
        self.net = MLP(inputs + actions, 1, num_cells=hidden, activation_class=nn.ReLU)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.net(torch.cat([self.encoder(observation), action], -1))


class DDPG(nn.Module):
    noise: Tensor

    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.shape[0]
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau = loss.gamma, loss.tau
        self.sigma, self.theta = cfg.exploration.sigma, cfg.exploration.theta
        self.register_buffer("noise", torch.zeros(cfg.env.num_envs, actions))

        actor_net = MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU)
        self.actor = nn.Sequential(actor_net, nn.Tanh())
        self.critic = Critic(inputs, actions, hidden, cfg.network.late_action)
        if cfg.network.small_outputs:  # section 7: the first actions and values are near zero
            for weight in (*actor_net[-1].parameters(), *self.critic.net[-1].parameters()):
                nn.init.uniform_(weight, -3e-3, 3e-3)
        self.target_actor = refrl.frozen_copy(self.actor)
        self.target_critic = refrl.frozen_copy(self.critic)
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.actor_lr)
        self.critic_optimizer = refrl.Adam(
            [*self.critic.parameters(), *self.encoder.parameters()],
            optim.critic_lr,
            weight_decay=optim.critic_weight_decay,
        )

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor, is_init: Tensor) -> Tensor:
        """Ornstein-Uhlenbeck noise, restarted with each episode. At theta 1 it is Gaussian."""
        kept = (1 - self.theta) * self.noise * ~is_init
        self.noise.copy_(kept + self.sigma * torch.randn_like(self.noise))
        return (self.actor(self.encode(observation)) + self.noise).clamp(-1, 1)

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        """Equation 5, with the target actor and the target critic."""
        next_state = self.encode(batch["next", "observation"])
        next_value = self.target_critic(next_state, self.target_actor(next_state))
        discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
        return batch["next", "reward"] + discount * next_value

    def critic_loss(self, batch: TensorDict) -> Tensor:
        """Equation 4."""
        state, target = self.encode(batch["observation"]), self.td_target(batch)
        error = (self.critic(state, batch["action"]) - target).squeeze(-1)
        batch["td_error"] = error.detach().abs()
        return (batch["priority_weight"] * error.square()).mean()

    def actor_loss(self, batch: TensorDict) -> Tensor:
        """Its gradient is equation 6."""
        state = self.encode(batch["observation"]).detach()
        return -self.critic(state, self.actor(state)).mean()

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        """One step of Algorithm 1."""
        critic_loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, critic_loss)
        actor_loss = self.actor_loss(batch)
        refrl.descend(self.actor_optimizer, actor_loss)
        refrl.soft_update(self.target_critic, self.critic, self.tau)
        refrl.soft_update(self.target_actor, self.actor, self.tau)
        return {"loss/critic": critic_loss, "loss/actor": actor_loss}


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images"))
    env.refuse(discrete="discrete_sac or dqn", multi_discrete="ppo", unbounded="ppo")
    agent = DDPG(env.observation_spec, env.action_spec, cfg).to(run.device)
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
