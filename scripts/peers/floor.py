"""The matrix-product FLOPs that one step cannot do without, counted from the layer sizes."""

from dataclasses import dataclass
from itertools import pairwise

from .rows import Row


@dataclass(frozen=True)
class Network:
    """The FLOPs of each use of a multilayer perceptron, for one sample."""

    inputs: int
    hidden_sizes: tuple[int, ...]
    outputs: int

    @property
    def forward(self) -> int:
        return 2 * sum(a * b for a, b in pairwise((self.inputs, *self.hidden_sizes, self.outputs)))

    @property
    def train(self) -> int:
        """Forward, the weights' gradients and the hidden layers' gradients."""
        return 3 * self.forward - 2 * self.inputs * self.hidden_sizes[0]

    def action_gradient(self, observations: int) -> int:
        """A critic's forward pass, and the way back to the action with the weights fixed."""
        return 2 * self.forward - 2 * observations * self.hidden_sizes[0]


def _pong_flops() -> int:
    """Acting, and three passes of training; the first convolution needs no input gradient."""
    layers = [20**2 * 32 * 4 * 8**2, 9**2 * 64 * 32 * 4**2, 7**2 * 64 * 64 * 3**2, 7**2 * 64 * 512]
    forward = 2 * sum(layers)
    return forward + 3 * (3 * forward - 2 * layers[0])


def flops_per_step(row: Row) -> float | None:
    """Counted as dense. None for the rows whose time goes mostly elsewhere."""
    if not row.hidden_sizes:
        return _pong_flops()
    observations, actions = row.sizes
    critic = Network(observations + actions, row.hidden_sizes, 1)
    value = Network(observations, row.hidden_sizes, 1)
    learns_spread = row.algorithm in ("sac", "redq", "cql")
    actor = Network(observations, row.hidden_sizes, actions * (2 if learns_spread else 1))
    if "env.batched=true" in row.overrides:  # acting, and four passes
        return actor.forward + value.forward + 4 * (actor.train + value.train)

    def critic_update(targets: int, trained: int) -> int:
        return actor.forward + targets * critic.forward + trained * critic.train

    def actor_update(critics: int) -> int:
        return actor.train + critics * critic.action_gradient(observations)

    per_sample = {
        "sac": critic_update(targets=2, trained=2) + actor_update(critics=2),
        "td3": critic_update(targets=2, trained=2) + actor_update(critics=1) / 2,
        "dqn": (actor.forward + actor.train) / 10,  # its network has a value for each action
        "ddpg": critic_update(targets=1, trained=1) + actor_update(critics=1),
        "redq": 20 * critic_update(targets=2, trained=10) + actor_update(critics=10),
        # Each critic is trained on the dataset's action and on 30 sampled ones.
        "cql": critic_update(targets=2, trained=2 * 31) + actor_update(critics=2),
        # Once updated, the value network is read again: at this state and at the next.
        "iql": 2 * (critic.forward + critic.train + value.forward) + value.train + actor.train,
    }
    if row.algorithm not in per_sample or row.batch_size is None:
        return None
    acting = 0 if row.offline else actor.forward
    return row.batch_size * per_sample[row.algorithm] + acting
