"""Conservative Q-Learning for discrete actions: from a dataset, then online if asked.

Kumar et al. (2020), arXiv:2006.04779: CQL(H) on top of DQN. The log-sum-exp is exact.
"""

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class QNetwork(nn.Module):
    def __init__(self, inputs: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.values = MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU)

    def forward(self, state: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The greedy action: what is evaluated and exported."""
        return refrl.only_legal(self.values(state), action_mask).argmax(-1)


class DiscreteCQL(nn.Module):
    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.network.normalize_observations)
        self.encoder = refrl.make_encoder(observation_spec)
        hidden, loss, optim = list(cfg.network.hidden_sizes), cfg.loss, cfg.optim
        self.gamma, self.tau, self.penalty_weight = loss.gamma, loss.tau, loss.penalty_weight
        self.epsilon, self.num_actions = cfg.exploration.epsilon, action_spec.n
        self.network = QNetwork(self.encoder.out_features, self.num_actions, hidden)
        self.target = refrl.frozen_copy(self.network)
        self.optimizer = refrl.Adam(
            [*self.network.parameters(), *self.encoder.parameters()], optim.lr
        )

    def encode(self, observation: Tensor) -> Tensor:
        """The encoder of images learns with the Q network, and serves its target too."""
        return self.encoder(self.normalize(observation))

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        greedy = self.network(self.encode(observation), action_mask)
        is_random = torch.rand_like(greedy, dtype=torch.float32) < self.epsilon
        if action_mask is None:
            return torch.where(is_random, torch.randint_like(greedy, self.num_actions), greedy)
        lots = refrl.only_legal(torch.rand_like(action_mask, dtype=torch.float32), action_mask)
        return torch.where(is_random, lots.argmax(-1), greedy)

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        next_values = self.target.values(self.encode(batch["next", "observation"]))
        next_values = refrl.only_legal(next_values, batch.get(("next", "action_mask")))
        discount = self.gamma ** batch["steps_to_next_obs"] * ~batch["next", "terminated"]
        return batch["next", "reward"] + discount * next_values.amax(-1, keepdim=True)

    def losses(self, batch: TensorDict) -> dict[str, Tensor]:
        """Equation 4: push down the soft maximum of Q, and push up the action in the data."""
        values = self.network.values(self.encode(batch["observation"]))
        values = refrl.only_legal(values, batch.get("action_mask"))
        q = values.gather(-1, batch["action"][:, None])
        error = (q - self.td_target(batch)).squeeze(-1)
        batch["td_error"] = error.detach().abs()
        return {
            "loss/critic": 0.5 * (batch["priority_weight"] * error.square()).mean(),
            "loss/penalty": self.penalty_weight * (values.logsumexp(-1, keepdim=True) - q).mean(),
            "train/q": q.mean(),
        }

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        terms = self.losses(batch)
        refrl.descend(self.optimizer, terms["loss/critic"] + terms["loss/penalty"])
        refrl.soft_update(self.target, self.network, self.tau)
        return terms

    def diagnose(self, batch: TensorDict) -> dict[str, Tensor]:
        return {"q": self.losses(batch)["train/q"], "td_error": batch["td_error"]}


@refrl.main("discrete_config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    data = refrl.load_dataset(cfg, discrete=True)
    env = refrl.make_env(cfg, data, accept=("structured", "float_images", "action_mask"))
    env.refuse(continuous="cql", multi_discrete="ppo")
    agent = DiscreteCQL(env.observation_spec, env.action_spec, cfg).to(run.device)
    if data:
        agent.normalize.update(data.transitions["observation"])
    replay = refrl.make_replay_buffer(env, cfg)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    policy = nn.Sequential(agent.normalize, agent.encoder, agent.network)
    run.track(env, policy, agent.diagnose, agent=agent, replay=replay, collector=collector)

    def learn(batch: TensorDict) -> None:
        run.log_update(update(batch))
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
