"""`reward.densify`: replace each reward by the reward-to-go of its episode."""

from tensordict import TensorDict
from torch import Tensor
from torchrl.data import DensifyReward

BLOCK = 1024  # TorchRL's reward-to-go costs the square of the longest episode in a call


def densify(steps: TensorDict, discount: float) -> TensorDict:
    """Time is the last batch dimension. An unfinished episode gets the sum that is in `steps`."""
    if discount == 0:  # which changes nothing, and which TorchRL does not take
        return steps
    return DensifyReward(discount=discount)(steps.copy())


def densify_in_place(rewards: Tensor, done: Tensor, discount: float) -> Tensor:
    """For whole episodes, [rows, 1]. Each block hands its return to the one before."""
    for start in reversed(range(0, len(rewards), BLOCK)):
        stop = min(start + BLOCK, len(rewards))
        if not done[stop - 1]:
            rewards[stop - 1] += discount * rewards[stop]
        block = {"reward": rewards[start:stop], "done": done[start:stop]}
        steps = TensorDict({"next": block}, [stop - start])
        rewards[start:stop] = densify(steps, discount)["next", "reward"]
    return rewards
