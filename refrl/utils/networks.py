"""Network parts that depend on the task rather than on the algorithm."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent
from torchrl.data import Bounded, Composite
from torchrl.modules import ConvNet

SMALLEST_ATARI_SIDE = 36  # below this, the Atari network's kernels do not fit
IMAGE_FEATURES = 50  # as in SAC-AE and DrQ
ILLEGAL = -1e8  # with minus infinity, entropies and their gradients would be NaN


def is_image(spec: Any) -> bool:
    """Whether `make_env` describes an image by this spec."""
    return spec.dtype == torch.uint8 or (spec.ndim == 3 and isinstance(spec, Bounded))


class ImageEncoder(nn.Module):
    """Images to `out_features` features, through the network of Mnih et al. (2015)."""

    def __init__(self, spec: Any, out_features: int = 512) -> None:
        super().__init__()
        # A grid of codes declares a lower bound than 255.
        self.brightest = 1 if is_image(spec) else 255
        if spec.dtype == torch.uint8:
            self.brightest = int(spec.space.high.max())
        large = min(spec.shape[1:]) >= SMALLEST_ATARI_SIDE
        self.convolutions = ConvNet(
            spec.shape[0],
            num_cells=[32, 64, 64] if large else [16, 32],
            kernel_sizes=[8, 4, 3] if large else [3, 3],
            strides=[4, 2, 1] if large else [1, 2],
            activation_class=nn.ReLU,
        ).to(memory_format=torch.channels_last)  # the layout that is fast on CPUs
        width = self.convolutions(torch.zeros(1, *spec.shape)).shape[-1]
        self.linear, self.out_features = nn.Linear(width, out_features), out_features

    def forward(self, images: Tensor) -> Tensor:
        flat = images.reshape(-1, *images.shape[-3:]).contiguous(memory_format=torch.channels_last)
        flat = flat.float() if flat.dtype == torch.float16 else flat
        features = self._activate(self.linear(self.convolutions(flat / self.brightest)))
        return features.reshape(*images.shape[:-3], self.out_features)

    def _activate(self, features: Tensor) -> Tensor:
        return features.relu()


class _BoundedImageEncoder(ImageEncoder):
    """Few features between -1 and 1 (Yarats et al., 2019), which do not drown a vector's."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec, IMAGE_FEATURES)
        self.norm = nn.LayerNorm(IMAGE_FEATURES)

    def _activate(self, features: Tensor) -> Tensor:
        return self.norm(features).tanh()


class _VectorEncoder(nn.Identity):
    def __init__(self, spec: Any) -> None:
        super().__init__()
        self.out_features = spec.shape[0]


class _PartsEncoder(nn.Module):
    def __init__(self, spec: Composite) -> None:
        super().__init__()
        self.names, parts = list(spec.keys()), [make_encoder(part) for part in spec.values()]
        self.parts = nn.ModuleList(parts)
        self.out_features = sum(part.out_features for part in parts)

    def forward(self, observation: Any) -> Tensor:
        pairs = zip(self.names, self.parts, strict=True)
        return torch.cat([part(observation[name]) for name, part in pairs], -1)


def make_encoder(spec: Any) -> Any:
    """A module from any observation to a vector of `out_features`.

    A vector passes as it is, with no weights. Each image has a convolutional network of its own.
    """
    if isinstance(spec, Composite):
        return _PartsEncoder(spec)
    return _BoundedImageEncoder(spec) if is_image(spec) else _VectorEncoder(spec)


def only_legal(values: Tensor, action_mask: Tensor | None) -> Tensor:
    """Logits or Q-values, with those of illegal actions too low for any maximum or softmax."""
    return values if action_mask is None else torch.where(action_mask, values, ILLEGAL)


class CategoricalHead(nn.Module):
    """Features to a distribution over a discrete or multi-discrete action."""

    mask: Tensor

    def __init__(self, in_features: int, spec: Any) -> None:
        super().__init__()
        counts = spec.nvec if spec.shape else torch.tensor(spec.n)
        # Every choice gets as many logits as the widest; the surplus ones are masked out.
        surplus = torch.arange(int(counts.max())) >= counts[..., None]
        self.register_buffer("mask", torch.where(surplus, -1e9, 0.0))
        self.linear, self.counts = (
            nn.Linear(in_features, surplus.numel()),
            counts.flatten().tolist(),
        )

    def forward(self, features: Tensor, action_mask: Tensor | None = None) -> Distribution:
        logits = self.linear(features).unflatten(-1, self.mask.shape) + self.mask
        if action_mask is not None:
            if min(self.counts) < (widest := max(self.counts)):
                choices = action_mask.split(self.counts, -1)
                action_mask = torch.cat([F.pad(c, (0, widest - c.shape[-1])) for c in choices], -1)
            logits = only_legal(logits, action_mask.unflatten(-1, self.mask.shape))
        return Independent(Categorical(logits=logits, validate_args=False), self.mask.ndim - 1)


def orthogonal_init(network: nn.Module, gain: float = math.sqrt(2)) -> None:
    """Orthogonal weights and zero biases in every linear and convolutional layer."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            with torch.no_grad():
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
