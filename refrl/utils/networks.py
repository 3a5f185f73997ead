"""Network parts that depend on the task rather than on the algorithm."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent
from torchrl.modules import ConvNet

SMALLEST_ATARI_SIDE = 36  # below this, the Atari network's kernels do not fit


class ImageEncoder(nn.Module):
    """uint8 images to `out_features` features, through the network of Mnih et al. (2015)."""

    def __init__(self, spec: Any, out_features: int = 512) -> None:
        super().__init__()
        # A grid of codes declares a lower bound than 255.
        self.brightest = int(spec.space.high.max()) if spec.dtype == torch.uint8 else 255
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
        features = self.linear(self.convolutions(flat / self.brightest)).relu()
        return features.reshape(*images.shape[:-3], self.out_features)


class CategoricalHead(nn.Module):
    """Features to a distribution over a discrete or multi-discrete action."""

    mask: Tensor

    def __init__(self, in_features: int, spec: Any) -> None:
        super().__init__()
        counts = spec.nvec if spec.shape else torch.tensor(spec.n)
        # Every choice gets as many logits as the widest; the surplus ones are masked out.
        surplus = torch.arange(int(counts.max())) >= counts[..., None]
        self.register_buffer("mask", torch.where(surplus, -1e9, 0.0))
        self.linear = nn.Linear(in_features, surplus.numel())

    def forward(self, features: Tensor) -> Distribution:
        logits = self.linear(features).unflatten(-1, self.mask.shape) + self.mask
        return Independent(Categorical(logits=logits, validate_args=False), self.mask.ndim - 1)


def orthogonal_init(network: nn.Module, gain: float = math.sqrt(2)) -> None:
    """Orthogonal weights and zero biases in every linear and convolutional layer."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            with torch.no_grad():
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
