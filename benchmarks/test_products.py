"""Each route of a compiled matrix product, on the shapes that it was written for.

`choose_products` takes `own` wherever it can, `onednn` on AMD with AVX-512, and `rearrange` on
what is left. `torch` is the product without any of them.
"""

import pytest
import torch

from refrl.accelerate.choice import can_run_own_product
from refrl.accelerate.function import Accelerator
from refrl.accelerate.matmul.routes import Products

PLAIN = Products(rearrange=False)
NAMES = "onednn", "bf16", "own", "rearrange"
ROUTES = {"torch": PLAIN} | {name: PLAIN._replace(**{name: True}) for name in NAMES}
SHAPES = {"hidden": (256, 256, 256), "narrow": (256, 256, 12)}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("route", ROUTES)
def test_product(benchmark, route, shape):
    if route == "own" and not can_run_own_product():
        pytest.skip("needs Linux and AVX2")
    rows, depth, columns = SHAPES[shape]
    torch.manual_seed(0)
    activations, weight = torch.randn(rows, depth).relu(), torch.randn(columns, depth)
    accelerator = Accelerator(compile=True, products=ROUTES[route])
    layer = accelerator(torch.nn.functional.linear).bind((activations, weight), {})
    benchmark.group = shape
    assert benchmark(layer).shape == (rows, columns) and accelerator.compiled


@pytest.mark.skipif(not can_run_own_product(), reason="needs Linux and AVX2")
@pytest.mark.parametrize("convolves", [False, True], ids=["onednn", "own"])
def test_convolution(benchmark, convolves):
    """The Atari network's second layer and both its gradients, between two ReLUs."""
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(32, 64, 4, 2).to(memory_format=torch.channels_last)

    def gradients(pixels):
        images = pixels.permute(0, 3, 1, 2).requires_grad_()
        return torch.autograd.grad(layer(images).relu().square().sum(), (images, layer.weight))

    accelerator = Accelerator(compile=True, products=Products(own=True, convolves=convolves))
    call = accelerator(gradients).bind((torch.randn(256, 20, 20, 32).relu(),), {})
    benchmark.group = "convolution"
    assert benchmark(call)[1].shape == layer.weight.shape and accelerator.compiled
