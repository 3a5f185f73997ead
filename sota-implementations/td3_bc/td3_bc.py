"""TD3 with behaviour cloning: from a dataset, then online if asked; bounded continuous actions.

Fujimoto and Gu (2021), arXiv:2106.06860.
Actions span -1 to 1 here; refrl scales them from and to the task's bounds.
"""

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class Critics(nn.ModuleList):
    """Two Q networks. The result is [2, batch, 1]."""

    def __init__(self, inputs: int, hidden: list[int]) -> None:
        super().__init__(
            MLP(inputs, 1, num_cells=hidden, activation_class=nn.ReLU) for _ in range(2)
        )

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        pair = torch.cat([state, action], -1)
        return torch.stack([critic(pair) for critic in self])


class TD3BC(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        standardise = cfg.network.normalize_observations
        self.normalize = refrl.Normalizer(observation_spec, standardise, offset=1e-3)
        self.encoder = refrl.make_encoder(observation_spec)
        inputs, actions = self.encoder.out_features, action_spec.shape[0]
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau, self.sigma = loss.gamma, loss.tau, cfg.exploration.sigma
        self.target_noise, self.noise_clip = loss.target_noise, loss.target_noise_clip
        self.q_weight = loss.q_weight

        actor_net = MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU)
        self.actor = nn.Sequential(actor_net, nn.Tanh())
        self.critics = Critics(inputs + actions, hidden)
        self.target_actor = refrl.frozen_copy(self.actor)
        self.target_critics = refrl.frozen_copy(self.critics)
        self.actor_optimizer = refrl.Adam(self.actor.parameters(), optim.lr)
        self.critic_optimizer = refrl.Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], optim.lr
        )

    def encode(self, observation: Tensor) -> Tensor:
        """Only the critic's loss trains the encoder of images: the actor's would unsettle Q."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor) -> Tensor:
        action = self.actor(self.encode(observation))
        return (action + self.sigma * torch.randn_like(action)).clamp(-1, 1)

    def q_and_target(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """TD3's target: the smaller of two values, at a smoothed target action."""
        with torch.no_grad():
            next_state = self.encode(batch["next", "observation"])
            noise = self.target_noise * torch.randn_like(batch["action"])
            noise = noise.clamp(-self.noise_clip, self.noise_clip)
            next_action = (self.target_actor(next_state) + noise).clamp(-1, 1)
            next_value = self.target_critics(next_state, next_action).amin(0)
            discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
            target = batch["next", "reward"] + discount * next_value
        return self.critics(self.encode(batch["observation"]), batch["action"]), target

    def critic_loss(self, batch: TensorDict) -> Tensor:
        q, target = self.q_and_target(batch)
        error = (q - target).squeeze(-1)
        batch["td_error"] = error.detach().abs().mean(0)
        return (batch["priority_weight"] * error.square()).mean(1).sum()

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Equations 3 and 5: Q over its own size, and cloning. Also returns the cloning term."""
        state = self.encode(batch["observation"]).detach()
        action = self.actor(state)
        q = self.critics[0](torch.cat([state, action], -1))
        cloning = (action - batch["action"]).square().mean()
        return cloning - self.q_weight / q.detach().abs().mean() * q.mean(), cloning

    def update_critics(self, batch: TensorDict) -> dict[str, Tensor]:
        loss = self.critic_loss(batch)
        refrl.descend(self.critic_optimizer, loss)
        return {"loss/critic": loss}

    def update_actor(self, batch: TensorDict) -> dict[str, Tensor]:
        """The delayed part: the actor, then both targets."""
        loss, cloning = self.actor_loss(batch)
        refrl.descend(self.actor_optimizer, loss)
        refrl.soft_update(self.target_critics, self.critics, self.tau)
        refrl.soft_update(self.target_actor, self.actor, self.tau)
        return {"loss/actor": loss, "loss/cloning": cloning}

    def diagnose(self, batch: TensorDict) -> dict[str, Tensor]:
        q, target = self.q_and_target(batch)
        return {"q": q, "td_error": (q - target).abs()}


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    data = refrl.load_dataset(cfg)
    env = refrl.make_env(cfg, data, accept=("structured", "float_images"))
    env.refuse(discrete="discrete_iql", multi_discrete="ppo", unbounded="ppo")
    agent = TD3BC(env.observation_spec, env.action_spec, cfg).to(run.device)
    if data:
        agent.normalize.update(data.transitions["observation"])
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update_critics = run.accelerate(agent.update_critics)
    update_actor = run.accelerate(agent.update_actor)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.actor)
    run.track(env, policy, agent.diagnose, agent=agent, replay=replay, collector=collector)

    gradient_steps, actor_delay = cfg.optim.gradient_steps, cfg.optim.actor_delay

    def learn(batch: TensorDict) -> None:
        run.log_update(update_critics(batch))
        replay.update_tensordict_priority(batch)
        if run.updates % actor_delay == 0:
            run.log(update_actor(batch))

    while data and run.step < gradient_steps:
        learn(replay.sample())
        run.advance()

    for steps in collector:
        replay.extend(steps)
        for batch in replay.batches_due():
            learn(batch)
        run.advance(steps)


if __name__ == "__main__":
    main()
