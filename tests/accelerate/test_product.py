"""The matrix product for AVX2 and AVX-512, against torch's in float64."""

import ctypes
import functools

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from refrl.accelerate.backends import aot
from refrl.accelerate.capture.layout import flatten
from refrl.accelerate.capture.trace import trace
from refrl.accelerate.choice import can_run_own_product, choose_products
from refrl.accelerate.function import Accelerator
from refrl.accelerate.matmul import product
from refrl.accelerate.matmul.routes import Products
from tests.harness import compose

needs_avx2 = pytest.mark.skipif(not can_run_own_product(), reason="needs Linux and AVX2")
NATIVE = torch.backends.cpu.get_cpu_capability()
PLAIN = "AVX2", 1
each_build = pytest.mark.parametrize("build", sorted({PLAIN, (NATIVE, 1), (NATIVE, 2)}), ids=str)


@functools.cache
def loaded(build):
    return product.load_product(*build)


def multiply(a, b, build=PLAIN, parts=1):
    """Call the C function as compiled code does."""
    return run(product.product_call(a, b), build, parts)


def run(call, build, parts):
    call.result.fill_(torch.nan)
    words = [x if isinstance(x, int) else x.data_ptr() for x in call.arguments]
    for part in range(parts):
        loaded(build)[call.kernel]((ctypes.c_int64 * len(words))(*words), part, parts)
    return call.result


def operand(layout, rows, columns, density):
    """A batch of two, inside a frame of NaN that shows any read beyond its edges."""
    values = torch.randn(2, rows, columns) * (torch.rand(2, rows, columns) < density)
    if layout == "repeated":
        return values[:1, :1].expand(2, rows, -1)
    frame = torch.full((2, 2 * rows + 9, 2 * columns + 9), torch.nan)
    if layout == "transposed":
        frame = frame.mT.contiguous().mT
    step = 2 if layout == "spaced" else 1
    return frame[:, 1::step, 1::step][:, :rows, :columns].copy_(values)


SIZES = st.integers(1, 20) | st.integers(40, 300)
LAYOUTS = st.sampled_from(["rows", "transposed", "spaced", "repeated"])


@needs_avx2
@each_build
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(SIZES, SIZES, SIZES, LAYOUTS, LAYOUTS, st.sampled_from([0, 0.1, 0.5, 0.7, 1]))
@example(256, 256, 256, "rows", "transposed", 0.5)
@example(85, 121, 3, "rows", "transposed", 1)
@example(70, 1100, 8, "rows", "transposed", 1)
@example(257, 400, 300, "transposed", "rows", 0.5)
def test_it_equals_torchs_for_any_shape_layout_and_density(
    build, rows, depth, columns, left, right, density
):
    torch.manual_seed(0)
    a, b = operand(left, rows, depth, density), operand(right, depth, columns, 1)
    exact = (a.double() @ b.double()).float()
    torch.testing.assert_close(result := multiply(a, b, build), exact, atol=1e-4, rtol=1e-5)
    assert torch.equal(multiply(a, b, build, parts=3), result)


@needs_avx2
@each_build
def test_neither_skipping_zeros_nor_the_build_changes_a_bit(build):
    torch.manual_seed(0)
    sparse, b = torch.randn(1, 64, 200).relu(), torch.randn(1, 200, 100)
    among_dense_rows = torch.cat([sparse, torch.randn(1, 192, 200)], 1)
    for right in b, torch.randn(1, 2, 200).mT:
        assert torch.equal(
            multiply(sparse, right, build), multiply(among_dense_rows, right)[:, :64]
        )


@needs_avx2
@each_build
def test_a_nan_among_zeros_reaches_the_result(build):
    a = torch.zeros(1, 4, 100)
    a[0, 2, 77] = torch.nan
    result = multiply(a, torch.ones(1, 100, 64), build)
    assert result[0].isnan().all(1).tolist() == [0, 0, 1, 0]


def products(x, weight, stack):
    hidden = torch.addmm(x[0], x, weight).relu()
    thin = (
        x[:1] @ weight,
        x[:1] @ weight.t(),
        x[:5] @ weight.t(),
        x @ weight[:, :1],
        x[:, :1] @ weight[:1],
    )
    return hidden @ weight.t(), hidden.t() @ x, torch.bmm(stack, stack.mT), *thin


@needs_avx2
@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_compiled_code_calls_it_on_any_number_of_threads(threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    inputs = torch.randn(3, 100, 100)[0], torch.randn(100, 100) / 10, torch.randn(3, 91, 70)
    assert product.product_call(inputs[2], inputs[2].mT).threads == threads
    accelerator = Accelerator(True, Products(own=True))
    ours = accelerator(products)(*inputs)
    assert accelerator.compiled
    torch.testing.assert_close(ours, products(*inputs), atol=1e-4, rtol=1e-4)
    assert torch.equal(ours[2], multiply(inputs[2], inputs[2].mT))


@needs_avx2
def test_torchs_products_stand_in_if_it_cannot_be_built(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("REFRL_CACHE", str(tmp_path))
    monkeypatch.setattr(product, "FLAGS", ["--no-such-flag"])
    monkeypatch.setattr(aot, "own_product", functools.cache(product.own_product.__wrapped__))
    inputs, leaves = tuple(torch.randn(2, 16, 16)), []
    traced, built = trace(torch.mm, flatten((inputs, {}), leaves), leaves), []
    monkeypatch.setattr(aot, "record", lambda graph, *_: built.append(graph.code) or 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            aot.compile_trace(traced, leaves, Products(own=True), "mm")
    assert ["aten.mm" in code and "refrl" not in code for code in built] == [True] * 2
    warnings = capsys.readouterr().err
    assert "no-such-flag" in warnings and warnings.count("Warning:") == 1


@pytest.mark.parametrize(
    "is_amd, capability, threads, earlier, expected",
    [
        (True, "AVX2", 1, {}, {"own", "convolves"}),
        (False, "AVX2", 1, {}, {"own"}),
        (True, "AVX512", 1, {}, {"own", "onednn", "convolves"}),
        (False, "AVX512", 1, {}, {"own"}),
        (True, "AVX512", 2, {"own": False}, {"onednn"}),
        (False, "DEFAULT", 1, {"own": True}, set()),
        (False, "AVX2", 2, {"own": True, "convolves": True}, {"own", "convolves"}),
        (True, "AVX512", 1, {"own": True, "onednn": False}, {"own"}),
        (True, "AVX2", 1, {"own": False, "onednn": False}, set()),
    ],
)
@needs_avx2
def test_the_route_follows_from_the_processor_and_a_resume_keeps_it(
    is_amd, capability, threads, earlier, expected, monkeypatch
):
    cfg = compose("sac", f"threads={threads}")
    monkeypatch.setattr("refrl.accelerate.choice.cpu_is_amd", lambda: is_amd)
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: capability)
    chosen = choose_products(cfg, earlier)
    assert {name for name in ("own", "onednn", "convolves") if getattr(chosen, name)} == expected
