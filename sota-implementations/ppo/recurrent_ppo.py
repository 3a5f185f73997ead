"""PPO with memory: for tasks whose state is partly hidden; any action space.

The losses are those of ppo.py. The actor and the critic each have an LSTM, which is trained by
backpropagation through sequences of the rollout, from the memory that was stored at their start.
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


class Recurrent(nn.Module):
    """An LSTM, then a tanh network. Its memory is [batch, 2, size]: the output and the cell."""

    def __init__(self, inputs: int, size: int, hidden: list[int]) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 4 * size)
        self.from_output = nn.Linear(size, 4 * size, bias=False)
        self.net = MLP(size, hidden[-1], num_cells=hidden[:-1], activate_last_layer=True)
        refrl.orthogonal_init(self, gain=1.0)
        refrl.orthogonal_init(self.net)

    def step(self, drive: Tensor, output: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        write, keep, new, read = (drive + self.from_output(output)).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * new.tanh()
        return read.sigmoid() * cell.tanh(), cell

    def forward(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        output, cell = self.step(self.from_input(features), *memory.unbind(1))
        return self.net(output), torch.stack([output, cell], 1)

    def unroll(self, features: Tensor, memory: Tensor, is_init: Tensor) -> Tensor:
        """Over sequences [batch, time], forgetting wherever an episode starts."""
        (output, cell), outputs = memory.unbind(1), []
        for drive, goes_on in zip(
            self.from_input(features).unbind(1), (~is_init).unbind(1), strict=True
        ):
            output, cell = self.step(drive, output * goes_on, cell * goes_on)
            outputs.append(output)
        return self.net(torch.stack(outputs, 1))


class ActorCritic(nn.Module):
    """What is evaluated and exported has only the actor's memory."""

    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        sizes, width = (cfg.memory_size, list(cfg.hidden_sizes)), cfg.hidden_sizes[-1]
        self.actor = Recurrent(self.encoder.out_features, *sizes)
        self.critic = Recurrent(self.encoder.out_features, *sizes)
        head = GaussianHead if action_spec.dtype.is_floating_point else refrl.CategoricalHead
        self.policy_head, self.value_head = head(width, action_spec), nn.Linear(width, 1)
        self.initial_memory = torch.zeros(2, cfg.memory_size)
        refrl.orthogonal_init(self.encoder)
        refrl.orthogonal_init(self.policy_head, gain=0.01)
        refrl.orthogonal_init(self.value_head, gain=1.0)

    def forward(
        self, observation: Tensor, memory: Tensor, action_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        features, memory = self.actor(self.encoder(self.normalize(observation)), memory)
        return {"action": self.policy_head(features, action_mask).mode, "memory": memory}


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

    def explore(
        self, observation: Tensor, memory: Tensor, action_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`memory` is the actor's at [:, 0], and the critic's at [:, 1]."""
        network = self.network
        network.normalize.update(observation)
        state = network.normalize(observation)
        features = network.encoder(state)
        acting, actor_memory = network.actor(features, memory[:, 0])
        judging, critic_memory = network.critic(features, memory[:, 1])
        policy = network.policy_head(acting, action_mask)
        action = policy.sample()  # stored as drawn; only the environment gets it clipped
        return {
            "action": action,
            "action_log_prob": policy.log_prob(action),
            "state": state,
            "state_value": network.value_head(judging),
            "memory": torch.stack([actor_memory, critic_memory], 1),
        }

    @torch.no_grad()
    def with_advantages(self, steps: TensorDict) -> TensorDict:
        """Equations 11 and 12, on a rollout [env, time]. Keeps only what the update reads."""
        cfg, value = self.cfg.loss, steps["state_value"]
        # The next step holds the next value, except where an episode or the rollout ends.
        next_value, ends = value.roll(-1, dims=1), steps["next", "done"].squeeze(-1).clone()
        ends[:, -1] = True
        # There, `next` has the last observation, and the memory as it was before any reset.
        network, last = self.network, steps["next"][ends]
        features = network.encoder(network.normalize(last["observation"]))
        next_value[ends] = network.value_head(network.critic(features, last["memory"][:, 1])[0])
        steps["advantage"], steps["value_target"] = refrl.estimate_advantage(
            steps, value, next_value, cfg.advantage, cfg.gamma, cfg.lmbda
        )
        return steps.exclude("observation", "next")

    def losses(self, batch: TensorDict) -> dict[str, Tensor]:
        cfg, advantage = self.cfg.loss, batch["advantage"].squeeze(-1)
        if cfg.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        network, first, is_init = self.network, batch["memory"][:, 0], batch["is_init"]
        features = network.encoder(batch["state"])
        acting = network.actor.unroll(features, first[:, 0], is_init)
        policy = network.policy_head(acting, batch.get("action_mask"))
        value = network.value_head(network.critic.unroll(features, first[:, 1], is_init))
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


@refrl.main("recurrent_config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images", "action_mask"))
    agent = PPO(env.observation_spec, env.action_spec, cfg).to(run.device)
    scale_rewards = refrl.RewardScaler(env.num_envs, cfg.loss.gamma, cfg.reward.normalize)
    memory = agent.network.initial_memory.expand(2, -1, -1)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg, memory=memory)
    update = run.accelerate(agent.update)
    run.track(env, agent.network, agent=agent, scale_rewards=scale_rewards, collector=collector)

    for steps in collector:
        agent.anneal(1 - run.progress)
        rollout = agent.with_advantages(scale_rewards(steps))
        for _ in range(cfg.optim.epochs):
            for batch in refrl.minibatches(
                rollout, cfg.optim.batch_size, cfg.optim.sequence_length
            ):
                run.log_update(update(batch))
        run.advance(steps)


if __name__ == "__main__":
    main()
