"""Each route is really taken, and gives torch's product. test_product.py has refrl's own kernel."""

import pytest
import torch

from refrl.accelerate.capture.layout import flatten
from refrl.accelerate.capture.trace import trace
from refrl.accelerate.matmul import routes
from refrl.accelerate.matmul.routes import Products, reroute


def rerouted(function, inputs, products):
    leaves = []
    graph = trace(function, flatten((inputs, {}), leaves), leaves).graph
    return reroute(graph, inputs, products, {})


def products(x, weight, stack):
    return torch.addmm(x[0], x, weight), x.t() @ x, torch.bmm(stack, stack.transpose(1, 2))


@pytest.mark.parametrize(
    "route, operator, count, error",
    [("onednn", "refrl.onednn_linear", 4, 1e-5), ("own", "refrl.product", 3, 1e-5)],
)
def test_every_large_product_takes_the_route(route, operator, count, error):
    torch.manual_seed(0)
    inputs = torch.randn(200, 192), torch.randn(192, 192), torch.randn(2, 192, 160)
    graph = rerouted(products, inputs, Products(**{route: True}))
    assert graph.code.count(f"torch.ops.{operator}") == count and "mm.default" not in graph.code
    for ours, theirs in zip(graph(*inputs), products(*inputs), strict=True):
        assert (ours - theirs).norm() / theirs.norm() < error


def test_large_products_are_rounded_to_bf16_and_small_ones_are_not():
    torch.manual_seed(0)
    inputs = torch.randn(200, 192), torch.randn(192, 192), torch.randn(2, 19, 16)
    results = rerouted(products, inputs, Products(bf16=True))(*inputs)
    errors = [(a - b).norm() / b.norm() for a, b in zip(results, products(*inputs), strict=True)]
    assert 1e-3 < min(errors[:2]) <= max(errors[:2]) < 2e-2 and errors[2] < 1e-6


@pytest.mark.parametrize("columns, computed", [(12, (12, 256)), (64, (256, 64))])
def test_a_narrow_product_is_computed_as_its_transpose(columns, computed):
    torch.manual_seed(0)
    inputs = torch.randn(columns), torch.randn(256, 256), torch.randn(256, columns)
    graph = rerouted(torch.addmm, inputs, Products())
    (product,) = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default)
    assert product.meta["val"].shape == computed
    torch.testing.assert_close(graph(*inputs)[0], torch.addmm(*inputs), atol=1e-4, rtol=1e-4)


def test_emulated_bf16_rounds_as_the_real_one():
    torch.manual_seed(0)
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, 0.0, torch.inf, 3.4e38, torch.nan])
    nans = torch.tensor([-1, 0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    x = torch.cat([torch.randn(10_000) * torch.logspace(-30, 30, 10_000), ties, nans])
    exact = {"atol": 0, "rtol": 0, "equal_nan": True}
    torch.testing.assert_close(routes._rounded_as_bf16(x), x.bfloat16().float(), **exact)


@pytest.mark.parametrize("emulates", [True, False])
def test_bf16_products_round_their_operands_and_their_result(emulates, monkeypatch):
    monkeypatch.setattr(routes, "_emulates_bf16", lambda _: emulates)
    torch.manual_seed(0)
    a, b = torch.randn(2, 200, 200)
    expected = (a.bfloat16().double() @ b.bfloat16().double()).bfloat16().float()
    with routes.EagerBf16():
        assert ((a @ b) == expected).float().mean() > 0.999


def test_the_rational_tanh_is_exact_to_a_few_bits_and_stays_within_one():
    sizes = torch.cat([torch.linspace(0, 12, 200_000), torch.logspace(-30, 38, 1000)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, torch.nan])])
    ours = Products().replacement(torch.ops.aten.tanh.default, [x])(x)
    torch.testing.assert_close(ours.double(), x.double().tanh(), rtol=4e-7, atol=0, equal_nan=True)
    assert ours[:-1].abs().max() == 1
    backward = torch.ops.aten.tanh_backward.default
    routed = Products().replacement(backward, [x, ours])
    gradient, result = sizes.cos(), sizes.sin()
    torch.testing.assert_close(routed(gradient, result), backward(gradient, result))
