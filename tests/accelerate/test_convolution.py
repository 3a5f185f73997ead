"""refrl's convolutions and their gradients, against torch's in float64."""

import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import refrl
from refrl.accelerate.function import Accelerator
from refrl.accelerate.matmul.product import CALLS
from refrl.accelerate.matmul.routes import Products
from tests.accelerate.test_product import each_build, needs_avx2, run

OURS = Products(own=True, convolves=True)
pytestmark = needs_avx2


class Routed(TorchDispatchMode):
    """Takes the routes one operation at a time, and notes the kernels."""

    def __init__(self, build):
        super().__init__()
        self.build, self.kernels = build, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "convolution" in str(func) and (ours := OURS.replacement(func, args)):
            with Kernels(self):
                return ours(*args)
        return func(*args, **kwargs or {})


class Kernels(TorchDispatchMode):
    def __init__(self, routed):
        super().__init__()
        self.routed = routed

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func not in CALLS:
            return func(*args, **kwargs or {})
        call = CALLS[func](*args)
        self.routed.kernels.append(call.kernel)
        return run(call, self.routed.build, call.threads)


def with_gradients(convolve, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = convolve(*inputs)
    weights = torch.arange(result.numel()).sin().relu().view(result.shape).to(result)
    return result, *torch.autograd.grad(result, inputs, weights)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


CHANNELS = st.integers(1, 5) | st.sampled_from([17, 32, 64, 70])
FORMATS = st.sampled_from([torch.contiguous_format, torch.channels_last])


@each_build
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 5),
    CHANNELS,
    CHANNELS,
    pairs(1, 4),
    pairs(0, 9),
    pairs(1, 3),
    pairs(0, 2),
    FORMATS,
)
@example(7, 32, 64, (4, 4), (16, 16), (2, 2), (0, 0), torch.channels_last)
def test_it_equals_torchs_for_any_shape_and_layout(
    build, batch, channels, outputs, size, spare, stride, padding, layout
):
    torch.manual_seed(0)
    x = torch.randn(batch, channels, size[0] + spare[0], size[1] + spare[1]).relu()
    weight, bias = torch.randn(outputs, channels, *size), torch.randn(outputs)
    inputs = x.contiguous(memory_format=layout), weight.contiguous(memory_format=layout), bias
    convolve = functools.partial(F.conv2d, stride=stride, padding=padding)
    with Routed(build) as routed:
        ours = with_gradients(convolve, *inputs)
    assert routed.kernels == ["convolve", "image_gradient", "filter_gradient"]
    exact = with_gradients(convolve, *(each.double() for each in inputs))
    torch.testing.assert_close(ours, [each.float() for each in exact], atol=2e-4, rtol=1e-5)
    assert ours[0].stride() == convolve(*inputs).stride()  # a trace's views depend on that


@pytest.mark.parametrize(
    "layer, shape",
    [
        (nn.Conv2d(4, 4, 3, dilation=2), (2, 4, 9, 9)),
        (nn.Conv2d(4, 4, 3, groups=2), (2, 4, 9, 9)),
        (nn.ConvTranspose2d(4, 4, 3), (2, 4, 9, 9)),
        (nn.Conv1d(4, 4, 3), (2, 4, 9)),
        (nn.Conv2d(4, 4, 3).double(), (2, 4, 9, 9)),
        (nn.Conv2d(4, 4, 3), (0, 4, 9, 9)),
    ],
    ids=["dilated", "grouped", "transposed", "one axis", "float64", "empty"],
)
def test_other_convolutions_stay_torchs(layer, shape):
    with Routed(None) as routed:
        with_gradients(layer, torch.ones(shape).to(layer.weight))
    assert not routed.kernels


@pytest.mark.slow
@pytest.mark.extras
def test_a_compiled_network_learns_as_an_eager_one_on_two_threads(request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)

    def weights_after(accelerator):
        torch.manual_seed(0)
        first, second = nn.Conv2d(3, 20, 3, padding=1), nn.Conv2d(20, 64, (4, 3), 2, bias=False)
        network = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())
        optimizer = torch.optim.SGD(network.parameters(), 1.0)
        step = accelerator(lambda x: refrl.descend(optimizer, network(x).square().mean()))
        return [step(torch.randn(9, 3, 17, 14)) for _ in range(3)], network.state_dict()

    ours = weights_after(accelerator := Accelerator(True, OURS))
    assert accelerator.compiled
    torch.testing.assert_close(ours, weights_after(Accelerator(False)))
