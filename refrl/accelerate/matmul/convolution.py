"""torch's two-dimensional convolution and its gradients, in the kernels of convolution.h."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from refrl.accelerate.matmul.product import CALLS, Call, threads_for

aten = torch.ops.aten
# With fewer filters no zero is skipped, and oneDNN is better at reading ahead in large images.
FEW_FILTERS, LARGE_IMAGES = 48, 1 << 22
Pair = list[int]


def _first(tensor: Tensor) -> Tensor:
    """Channels first, as torch names the axes."""
    return tensor.permute(0, 3, 1, 2)


def _last(tensor: Tensor) -> Tensor:
    """Channels last, in memory too."""
    return tensor.permute(0, 2, 3, 1).contiguous()


def _places(images: Any, filters: Any, stride: Pair) -> Pair:
    return [(images[1 + i] - filters[1 + i]) // stride[i] + 1 for i in range(2)]


def _groups(images: Any, filters: Any, stride: Pair) -> int:
    down, across = _places(images, filters, stride)
    return min(images[0], threads_for(images[0] * down * across * torch.Size(filters).numel()))


def _call(kernel: str, tensors: list[Tensor], shapes: Any, stride: Pair, result: Tensor) -> Call:
    """As `Convolution` in convolution.h has them."""
    if not all(tensor.is_contiguous() for tensor in tensors):
        raise ValueError(f"{kernel} was given a tensor with other strides than were traced")
    images, filters = shapes
    groups = _groups(images, filters, stride)
    return Call(kernel, [*tensors, *images, *filters[:3], *stride, groups], groups, result)


def _convolve(images: Tensor, filters: Tensor, stride: Pair) -> Call:
    shapes = images.shape, filters.movedim(3, 0).shape
    features = images.new_empty(len(images), *_places(*shapes, stride), filters.shape[3])
    return _call("convolve", [images, filters, features], shapes, stride, features)


def _image_gradient(gradient: Tensor, filters: Tensor, shape: Pair, stride: Pair) -> Call:
    images, shapes = gradient.new_empty(shape), (shape, filters.shape)
    return _call("image_gradient", [images, filters, gradient], shapes, stride, images)


def _filter_gradient(gradient: Tensor, images: Tensor, shape: Pair, stride: Pair) -> Call:
    shapes = images.shape, shape
    sums = gradient.new_empty(_groups(*shapes, stride), *shape)
    return _call("filter_gradient", [images, sums, gradient], shapes, stride, sums)


def _operator(describe: Callable[..., Call], parameters: str) -> Any:
    """One that only compiled code can run."""
    name = describe.__name__.lstrip("_")
    torch.library.define(f"refrl::{name}", f"({parameters}, int[] stride) -> Tensor")
    torch.library.register_fake(f"refrl::{name}", lambda *args: describe(*args).result)
    CALLS[operator := getattr(torch.ops.refrl, name).default] = describe
    return operator


convolve = _operator(_convolve, "Tensor images, Tensor filters")
image_gradient = _operator(_image_gradient, "Tensor gradient, Tensor filters, int[] shape")
filter_gradient = _operator(_filter_gradient, "Tensor gradient, Tensor images, int[] shape")


def _forward(*args: Any) -> Tensor:
    x, weight, bias, stride, padding, *_ = args
    filters = weight.permute(2, 3, 1, 0).contiguous()
    features = convolve(_padded(x, padding), filters, _pair(stride))
    features = features if bias is None else features + bias
    return torch.empty_like(aten.convolution(*args)).copy_(_first(features))  # in torch's layout


def _backward(*args: Any) -> list[Tensor | None]:
    gradient, x, weight, _, stride, padding, *_ = args
    gradient, images, filters = _last(gradient), _padded(x, padding), _last(weight)
    (top, left), (height, width), stride = _pair(padding), x.shape[2:], _pair(stride)
    by_images = _first(image_gradient(gradient, filters, images.shape, stride))
    ours = (  # what is not wanted is dead code
        by_images[:, :, top : top + height, left : left + width],
        _first(filter_gradient(gradient, images, filters.shape, stride).sum(0)),
        gradient.sum((0, 1, 2)),
    )
    theirs = aten.convolution_backward(*args)
    return [
        torch.empty_like(like).copy_(value) if wanted else None
        for value, like, wanted in zip(ours, theirs, args[-1], strict=True)
    ]


def _pair(numbers: Pair) -> Pair:
    return [numbers[0], numbers[-1]]


def _padded(x: Tensor, padding: Pair) -> Tensor:
    top, left = _pair(padding)
    return _last(F.pad(x, (left, left, top, top)) if top or left else x)


CONVOLUTIONS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: _forward,
    aten.convolution_backward.default: _backward,
}


def own_convolution(operation: Any, args: Any) -> Any:
    """What stands in for this call, if the kernels can and it pays."""
    settings = args if operation is aten.convolution.default else args[1:]
    x, weight, _, _, _, dilation, transposed, _, groups, *_ = settings
    is_plain = x.ndim == 4 and set(dilation) == {1} and groups == 1 and not transposed
    pays = len(weight) >= FEW_FILTERS or x.numel() < LARGE_IMAGES
    fits = is_plain and x.is_cpu and x.dtype == torch.float32 and x.numel()
    return CONVOLUTIONS[operation] if fits and pays else None
