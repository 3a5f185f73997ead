"""`loss.advantage`: chooses among TorchRL's value estimators."""

from tensordict import TensorDict
from torch import Tensor
from torch.compiler import is_compiling
from torchrl.objectives.value import functional

LONGEST_LOOP = 32  # the loop can be captured in a graph; the vectorised form is faster eagerly


def estimate_advantage(
    steps: TensorDict, value: Tensor, next_value: Tensor, method: str, gamma: float, lmbda: float
) -> tuple[Tensor, Tensor]:
    """The advantage and the value target of a batch [env, time]; values are [env, time, 1].

    Only a termination drops the bootstrap; any end of an episode stops the trace. All four
    methods are one recursion: the TD(lambda) advantage is GAE, and TD(0) and TD(1) are its ends.
    """
    lmbda = {"gae": lmbda, "td_lambda": lmbda, "td0": 0.0, "td1": 1.0}[method]
    outcome = [steps["next", key] for key in ("reward", "done", "terminated")]
    if lmbda * gamma == 0:
        advantage = functional.td0_advantage_estimate(gamma, value, next_value, *outcome)
        return advantage, advantage + value
    estimator = functional.vec_generalized_advantage_estimate
    if steps.shape[-1] <= LONGEST_LOOP or is_compiling():
        estimator = functional.generalized_advantage_estimate
    return estimator(gamma, lmbda, value, next_value, *outcome)
