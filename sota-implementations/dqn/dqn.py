"""Deep Q-Network: off-policy; discrete actions, vectors or images.

Mnih et al. (2015), Nature 518. Double Q-learning (van Hasselt et al., 2016) and the dueling
network (Wang et al., 2016) are options.
"""

import torch
import torch.nn.functional as F
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class QNetwork(nn.Module):
    def __init__(self, observation_spec: TensorSpec, num_actions: int, cfg: DictConfig) -> None:
        super().__init__()
        self.encoder: nn.Module = nn.Identity()
        self.trunk: nn.Module
        if observation_spec.ndim == 3:
            self.trunk = refrl.ImageEncoder(observation_spec)
            width = self.trunk.out_features
        else:
            self.encoder = encoder = refrl.make_encoder(observation_spec)
            inputs, (*hidden, width) = encoder.out_features, cfg.hidden_sizes
            self.trunk = MLP(
                inputs, width, num_cells=hidden, activation_class=nn.ReLU, activate_last_layer=True
            )
        self.head = nn.Linear(width, num_actions)
        self.value_head = nn.Linear(width, 1) if cfg.dueling else None

    def values(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        features = self.trunk(self.encoder(observation))
        q = self.head(features)
        if self.value_head is not None:  # Wang et al., equation 9: Q = V + A - mean A
            q = self.value_head(features) + q - q.mean(-1, keepdim=True)
        return refrl.only_legal(q, action_mask)

    def forward(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The greedy action: what is evaluated and exported."""
        return self.values(observation, action_mask).argmax(-1)


class DQN(nn.Module):
    epsilon: Tensor

    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.cfg, self.num_actions = cfg, action_spec.n
        self.network = QNetwork(observation_spec, self.num_actions, cfg.network)
        self.target = refrl.frozen_copy(self.network)
        self.register_buffer("epsilon", torch.tensor(1.0))
        params, optim = self.network.parameters(), cfg.optim
        self.optimizer = (
            refrl.RMSprop(params, optim.lr, optim.decay, optim.eps, centered=True)
            if optim.rmsprop
            else refrl.Adam(params, optim.lr, eps=optim.eps)
        )

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        greedy = self.network(self.normalize(observation), action_mask)
        is_random = torch.rand_like(greedy, dtype=torch.float32) < self.epsilon
        if action_mask is None:
            return torch.where(is_random, torch.randint_like(greedy, self.num_actions), greedy)
        lots = refrl.only_legal(torch.rand_like(action_mask, dtype=torch.float32), action_mask)
        return torch.where(is_random, lots.argmax(-1), greedy)

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        """r + gamma Q'(s', a'), where a' is greedy for Q', or for Q itself in double Q-learning."""
        cfg, next_state = self.cfg.loss, self.normalize(batch["next", "observation"])
        next_mask = batch.get(("next", "action_mask"))
        next_values = self.target.values(next_state, next_mask)
        next_action = self.network(next_state, next_mask) if cfg.double else next_values.argmax(-1)
        discount = cfg.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
        return batch["next", "reward"] + discount * next_values.gather(-1, next_action[:, None])

    def q_loss(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        state = self.normalize(batch["observation"])
        q = self.network.values(state).gather(-1, batch["action"][:, None])
        target = self.td_target(batch)
        batch["td_error"] = (q - target).detach().abs().squeeze(-1)
        # Huber's gradient is the error clipped to 1, as in the paper.
        error = (F.huber_loss if self.cfg.loss.huber else F.mse_loss)(q, target, reduction="none")
        return (batch["priority_weight"] * error.squeeze(-1)).mean(), q.mean()

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        loss, q = self.q_loss(batch)
        refrl.descend(self.optimizer, loss, self.cfg.optim.max_grad_norm)
        return {"loss/critic": loss, "train/q": q}


def epsilon_at(frames: int, start: float, end: float, anneal_frames: int) -> float:
    """Linear in the frames since the warm-up."""
    if frames >= anneal_frames:
        return end
    return start + (end - start) * max(frames, 0) / max(anneal_frames, 1)


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images", "action_mask"))
    env.refuse(continuous="sac, td3 or ppo", multi_discrete="ppo")
    agent = DQN(env.observation_spec, env.action_spec, cfg).to(run.device)
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    schedule = [cfg.exploration[key] for key in ("epsilon_start", "epsilon_end", "anneal_frames")]
    agent.epsilon.fill_(epsilon_at(0, *schedule))
    policy = nn.Sequential(agent.normalize, agent.network)
    run.track(env, policy, agent=agent, replay=replay, collector=collector)

    warm_up, utd_ratio = cfg.collector.init_random_frames, cfg.optim.utd_ratio
    target_interval = cfg.loss.target_interval

    def copies_due(updates: int) -> int:
        """Updates are turned into frames, so that neither batching nor `num_envs` moves a copy."""
        return round(updates / utd_ratio) // target_interval

    for steps in collector:
        agent.normalize.update(steps["observation"])
        replay.extend(steps)
        for batch in replay.batches_due():
            run.log_update(update(batch))
            replay.update_tensordict_priority(batch)
            if copies_due(run.updates) > copies_due(run.updates - 1):
                agent.target.load_state_dict(agent.network.state_dict())
        agent.epsilon.fill_(epsilon_at(collector.frames - warm_up, *schedule))
        run.log({"train/epsilon": agent.epsilon})
        run.advance(steps)


if __name__ == "__main__":
    main()
