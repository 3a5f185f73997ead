"""Parallelised Q-Network: Q-learning without replay; discrete actions, vectors or images.

Gallici et al. (2024), arXiv:2407.04811. Layer normalisation does the work of a target network,
and many environments that of a replay buffer.
"""

import math

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.modules import MLP

import refrl


class RAdam(torch.optim.Optimizer):
    """Liu et al. (2020), algorithm 2. Unlike torch's, it can be captured on a CPU too."""

    def __init__(self, network: nn.Module, lr: float) -> None:
        super().__init__(network.parameters(), {"lr": torch.tensor(float(lr))})

    @torch.no_grad()
    def step(self, b1: float = 0.9, b2: float = 0.999) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for param in (param for param in group["params"] if not self.state[param]):
            self.state[param] = {name: torch.zeros_like(param) for name in ("mean", "square")}
            self.state[param]["count"] = param.new_zeros(())
        t = self.state[group["params"][0]]["count"].add_(1)
        # 1 - b^t, by expm1: float32 would otherwise lose rho in the first steps.
        bias1, bias2 = (-torch.expm1(t * math.log(b)) for b in (b1, b2))
        limit = 2 / (1 - b2) - 1
        rho = limit - 2 * t * (1 - bias2) / bias2
        rectifier = (
            bias2 * (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        ).sqrt()
        for param in group["params"]:
            mean = self.state[param]["mean"].lerp_(param.grad, 1 - b1)
            square = self.state[param]["square"].lerp_(param.grad.square(), 1 - b2)
            scale = torch.where(rho > 5, rectifier / (square.sqrt() + 1e-8), 1)
            param.sub_(group["lr"] / bias1 * mean * scale)


def add_layer_norms(network: nn.Module) -> None:
    """After every linear and convolutional layer, and so before its ReLU."""
    for name, layer in network.named_children():
        if isinstance(layer, nn.Linear):
            setattr(network, name, nn.Sequential(layer, nn.LayerNorm(layer.out_features)))
        elif isinstance(layer, nn.Conv2d):
            setattr(network, name, nn.Sequential(layer, nn.GroupNorm(1, layer.out_channels)))
        else:
            add_layer_norms(layer)


class QNetwork(nn.Module):
    def __init__(self, observation_spec: TensorSpec, num_actions: int, cfg: DictConfig) -> None:
        super().__init__()
        self.normalize = refrl.Normalizer(observation_spec, cfg.normalize_observations)
        self.trunk: nn.Module
        if observation_spec.ndim == 3:
            self.trunk = refrl.ImageEncoder(observation_spec)
            width = self.trunk.out_features
        else:
            encoder, (*hidden, width) = refrl.make_encoder(observation_spec), cfg.hidden_sizes
            options = {"activation_class": nn.ReLU, "activate_last_layer": True}
            layers = MLP(encoder.out_features, width, num_cells=hidden, **options)
            self.trunk = nn.Sequential(encoder, layers)
        add_layer_norms(self.trunk)
        self.head = nn.Linear(width, num_actions)
        refrl.orthogonal_init(self)

    def values(self, state: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return refrl.only_legal(self.head(self.trunk(state)), action_mask)

    def forward(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The greedy action: what is evaluated and exported."""
        return self.values(self.normalize(observation), action_mask).argmax(-1)


class PQN(nn.Module):
    epsilon: Tensor

    def __init__(
        self, observation_spec: TensorSpec, action_spec: TensorSpec, cfg: DictConfig
    ) -> None:
        super().__init__()
        self.cfg, self.network = cfg, QNetwork(observation_spec, action_spec.n, cfg.network)
        self.optimizer = RAdam(self.network, cfg.optim.lr)
        self.register_buffer("epsilon", torch.tensor(float(cfg.exploration.epsilon_start)))

    def anneal(self, progress: float) -> None:
        optim, schedule = self.cfg.optim, self.cfg.exploration
        refrl.set_lr(self.optimizer, optim.lr * (1 - progress if optim.anneal_lr else 1))
        share = min(progress / schedule.anneal_share, 1)
        self.epsilon.fill_(schedule.epsilon_start * (1 - share) + schedule.epsilon_end * share)

    def explore(self, observation: Tensor, action_mask: Tensor | None = None) -> dict[str, Tensor]:
        self.network.normalize.update(observation)
        state = self.network.normalize(observation)
        q = self.network.values(state, action_mask)
        lots = refrl.only_legal(torch.rand_like(q), action_mask)
        action = torch.where(torch.rand_like(q[:, :1]) < self.epsilon, lots, q).argmax(-1)
        return {"action": action, "state": state, "state_value": q.amax(-1, keepdim=True)}

    @torch.no_grad()
    def with_targets(self, steps: TensorDict) -> TensorDict:
        """Q(lambda) on a rollout [env, time]: the lambda-return, with max Q as the value."""
        cfg, value = self.cfg.loss, steps["state_value"]
        # The next step holds the next value, except where an episode or the rollout ends.
        next_value, ends = value.roll(-1, dims=1), steps["next", "done"].squeeze(-1).clone()
        ends[:, -1] = True
        last = steps["next"][ends]
        q = self.network.values(
            self.network.normalize(last["observation"]), last.get("action_mask")
        )
        next_value[ends] = q.amax(-1, keepdim=True)
        _, steps["target"] = refrl.estimate_advantage(
            steps, value, next_value, "td_lambda", cfg.gamma, cfg.lmbda
        )
        return steps.select("state", "action", "target")

    def update(self, batch: TensorDict) -> dict[str, Tensor]:
        q = self.network.values(batch["state"]).gather(-1, batch["action"][:, None])
        loss = 0.5 * (q - batch["target"]).square().mean()
        refrl.descend(self.optimizer, loss, self.cfg.optim.max_grad_norm)
        return {"loss/critic": loss, "train/q": q.mean()}


@refrl.main("config")
def main(cfg: DictConfig, run: refrl.Run) -> None:
    env = refrl.make_env(cfg, accept=("structured", "float_images", "action_mask"))
    env.refuse(continuous="sac, td3 or ppo", multi_discrete="ppo")
    agent = PQN(env.observation_spec, env.action_spec, cfg).to(run.device)
    collector = refrl.make_collector(env, run.accelerate(agent.explore), cfg)
    update = run.accelerate(agent.update)
    run.track(env, agent.network, agent=agent, collector=collector)

    for steps in collector:
        steps["next", "reward"] = cfg.reward.scale * steps["next", "reward"]
        rollout = agent.with_targets(steps)
        for _ in range(cfg.optim.epochs):
            for batch in refrl.minibatches(rollout, cfg.optim.batch_size):
                run.log_update(update(batch))
        run.log({"train/epsilon": agent.epsilon})
        agent.anneal(collector.frames / cfg.collector.total_frames)
        run.advance(steps)


if __name__ == "__main__":
    main()
