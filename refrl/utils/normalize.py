"""Running statistics of observations and of returns."""

import math
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.data import Composite

from refrl.utils.batches import as_batch
from refrl.utils.networks import is_image

PRIOR_COUNT = 1e-4  # the weight of the initial mean 0 and variance 1, as in OpenAI's baselines
CLIP, EPSILON = 10.0, 1e-8
MANY = 16  # environments
INHERITED_COUNT = 1000  # the most that another run's statistics weigh, in observations


class Normalizer(nn.Module):
    """Standardises with the statistics of all that `update` has seen, and clips at 10.

    Until it has seen anything, it changes nothing. Images, alone or as parts, stay as they are.
    With an `offset`, it divides by the deviation plus that, and does not clip.
    """

    mean: Tensor
    var: Tensor
    count: Tensor
    is_copy = False  # a target network's, which sees no data of its own

    def __init__(self, spec: Any, enabled: bool = True, *, offset: float | None = None) -> None:
        super().__init__()
        self.offset = offset
        parts = dict(spec.items()) if isinstance(spec, Composite) else {}
        self.names = [name for name, part in parts.items() if enabled and not is_image(part)]
        if self.names:
            self.parts = nn.ModuleList(
                Normalizer(parts[name], offset=offset) for name in self.names
            )
        self.enabled = enabled and not parts and spec.dtype.is_floating_point and not is_image(spec)
        shape = spec.shape if self.enabled else ()
        # In float32, the millionth observation would no longer move the mean.
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("var", torch.ones(shape, dtype=torch.float64))
        prior = PRIOR_COUNT if offset is None else 1e-30  # as good as none, and safe to divide by
        self.register_buffer("count", torch.tensor(prior, dtype=torch.float64))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        if fn(torch.empty(0)).is_mps:  # which has no float64
            return super()._apply(lambda tensor: fn(tensor.float()))
        return super()._apply(fn)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A checkpoint may date from before its script had a normaliser."""
        for name, buffer in () if self.enabled else self.named_buffers(recurse=False):
            state.setdefault(prefix + name, buffer)
        super()._load_from_state_dict(state, prefix, *rest)

    def update(self, batch: Any) -> None:
        """Merge in a batch of any shape (Chan et al., 1979), in pieces if it is a whole dataset."""
        for name, part in self._named_parts():
            part.update(batch[name])
        for piece in batch.reshape(-1, *self.mean.shape).split(1 << 16) if self.enabled else ():
            piece = piece.detach().to(self.mean)
            mean, share = piece.mean(0), len(piece) / (self.count + len(piece))
            var, shift = (piece - mean).square().mean(0), mean - self.mean
            self.var += share * (var - self.var + (1 - share) * shift.square())
            self.mean += share * shift
            self.count += len(piece)

    def _named_parts(self) -> list[tuple[str, Any]]:
        return list(zip(self.names, self.parts, strict=True)) if self.names else []

    def _loosen(self) -> None:
        self.count.clamp_(max=INHERITED_COUNT)

    def _snapshot(self) -> list[Tensor]:
        return [self.count.clone(), self.mean.clone(), self.var.clone()]

    def _merge(self, common: list[Tensor], total: Callable[[Tensor], Tensor]) -> None:
        """Add what all processes have seen since `common`. Moments about its mean keep digits."""
        count, mean, var = common
        shift = self.mean - mean
        squares = self.count * (self.var + shift.square()) - count * var
        seen, sums, squares = total(
            torch.stack([(self.count - count).expand_as(mean), self.count * shift, squares])
        )
        self.count.copy_(count + seen.flatten()[0])
        self.mean.copy_(mean + sums / self.count)
        self.var.copy_(((count * var + squares) / self.count - (sums / self.count) ** 2).relu())

    def forward(self, x: Any) -> Any:
        if self.names:
            changed = {name: part(x[name]) for name, part in self._named_parts()}
            return as_batch(dict(x.items()) | changed, x.batch_size)
        if not self.enabled:
            return x
        if self.offset is None:
            standard = ((x - self.mean) * (self.var + EPSILON).rsqrt()).clamp(-CLIP, CLIP)
        else:
            standard = (x - self.mean) / (self.var.sqrt() + self.offset)
        return torch.where(self.count < 1, x, standard.to(x.dtype))


class RewardScaler(nn.Module):
    """Divides each reward by the running deviation of the discounted return, and clips at 10.

    It follows the rewards to their device. Each reward sees the statistics up to its step.
    """

    returns: Tensor
    sums: Tensor
    is_copy = False

    def __init__(self, num_envs: int, gamma: float, enabled: bool = True) -> None:
        super().__init__()
        self.gamma, self.enabled = gamma, enabled
        self.register_buffer("returns", torch.zeros(num_envs, dtype=torch.float64))
        # The count of the returns so far, their sum and the sum of their squares.
        self.register_buffer("sums", torch.tensor([1, 0, 1], dtype=torch.float64) * PRIOR_COUNT)

    def _loosen(self) -> None:
        self.sums *= (INHERITED_COUNT / self.sums[0]).clamp(max=1)
        self.returns.zero_()

    def _snapshot(self) -> list[Tensor]:
        return [self.sums.clone()]

    def _merge(self, common: list[Tensor], total: Callable[[Tensor], Tensor]) -> None:
        sums = common[0].to(self.sums.device)
        self.sums.copy_(sums + total(self.sums - sums))

    def forward(self, steps: TensorDict) -> TensorDict:
        """Scale the rewards of a batch [env, time], in place."""
        if not self.enabled:
            return steps
        stored, is_init, state = steps["next"]["reward"], steps["is_init"], self.returns
        # A few streams on the CPU, or sent from there, are quicker in Python floats.
        from_host = stored.is_cpu or "sent_from" in vars(stored)
        if not (stored.is_mps or (from_host and state.is_cpu and stored.shape[0] < MANY)):
            stored[..., 0] = self._scale_many(stored.detach()[..., 0], is_init[..., 0])
            return steps
        is_plain = stored.is_cpu and stored.dtype == torch.float32 and not stored.requires_grad
        on_host = (stored if is_plain else stored.detach().cpu().double().clone()).numpy()
        rewards, starts = on_host[..., 0].tolist(), is_init.numpy(force=True)[..., 0].tolist()
        kept, sums, gamma = state.numpy(), self.sums.numpy(), self.gamma
        returns, (count, total, squares) = kept.tolist(), sums.tolist()
        for t in range(len(rewards[0])):
            for i, latest in enumerate(returns):
                returns[i] = latest = (0 if starts[i][t] else gamma * latest) + rewards[i][t]
                count, total, squares = count + 1, total + latest, squares + latest * latest
            variance = squares / count - (total / count) ** 2
            deviation = math.sqrt((variance if variance > 0 else 0) + EPSILON)
            for stream in rewards:
                scaled = stream[t] / deviation
                stream[t] = CLIP if scaled > CLIP else -CLIP if scaled < -CLIP else scaled
        kept[:], sums[:], on_host[..., 0] = returns, (count, total, squares), rewards
        if not is_plain:
            stored.copy_(torch.from_numpy(on_host).to(stored.dtype))
        return steps

    def _scale_many(self, rewards: Tensor, starts: Tensor) -> Tensor:
        self.to(rewards.device)
        returns = rewards.T.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        latest = self.returns
        for row, goes_on in zip(returns, (~starts.T).double(), strict=True):
            latest = row.addcmul_(latest, goes_on, value=self.gamma)
        gains = [torch.ones_like(returns).sum(1), returns.sum(1), returns.square().sum(1)]
        sums = torch.stack(gains).cumsum(1) + self.sums[:, None]
        count, total, squares = sums
        deviation = ((squares / count - (total / count).square()).clamp(min=0) + EPSILON).sqrt()
        self.returns.copy_(latest)
        self.sums.copy_(sums[:, -1])
        return (rewards / deviation).clamp(-CLIP, CLIP)


def statistics_in(module: nn.Module) -> list[Normalizer | RewardScaler]:
    """Those that learn from data."""
    found = [part for part in module.modules() if isinstance(part, Normalizer | RewardScaler)]
    return [part for part in found if part.enabled and not part.is_copy]


def loosen_statistics(module: nn.Module) -> None:
    """Inherited statistics keep their values, and soon give way to a new task's."""
    for part in module.modules():
        if isinstance(part, Normalizer | RewardScaler):
            part._loosen()
