"""The matrix product for AVX2 and AVX-512, against torch's in float64."""

import ctypes
import functools
from unittest import mock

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
each_instruction_set = pytest.mark.parametrize("instructions", sorted({"AVX2", NATIVE}))


def multiply(a, b, instructions=NATIVE):
    """Call the C function as compiled code does."""
    library = product.load_product(instructions)
    pointer, capsule = ctypes.pythonapi.PyCapsule_GetPointer, ctypes.pythonapi.PyCapsule_New
    pointer.argtypes, pointer.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p
    capsule.argtypes, capsule.restype = [ctypes.c_void_p] * 3, ctypes.py_object
    handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors([a, b])
    operands, result = [ctypes.c_void_p(pointer(each, None)) for each in handles], ctypes.c_void_p()
    assert library.aoti_torch_cpu_product(*operands, ctypes.byref(result)) == 0
    handles.append(capsule(result, None, None))
    return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs(handles)[-1]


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
@each_instruction_set
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(SIZES, SIZES, SIZES, LAYOUTS, LAYOUTS, st.sampled_from([0, 0.1, 0.5, 0.7, 1]))
@example(256, 256, 256, "rows", "transposed", 0.5)
@example(257, 400, 300, "transposed", "rows", 0.5)
def test_it_equals_torchs_for_any_shape_layout_and_density(
    instructions, rows, depth, columns, left, right, density
):
    torch.manual_seed(0)
    a, b = operand(left, rows, depth, density), operand(right, depth, columns, 1)
    exact = (a.double() @ b.double()).float()
    torch.testing.assert_close(multiply(a, b, instructions), exact, atol=1e-4, rtol=1e-5)


@needs_avx2
@each_instruction_set
def test_neither_skipping_zeros_nor_the_instruction_set_changes_a_bit(instructions):
    torch.manual_seed(0)
    sparse, b = torch.randn(1, 64, 200).relu(), torch.randn(1, 200, 100)
    among_dense_rows = torch.cat([sparse, torch.randn(1, 192, 200)], 1)
    assert torch.equal(multiply(sparse, b, instructions), multiply(among_dense_rows, b)[:, :64])


@needs_avx2
@each_instruction_set
def test_a_nan_among_zeros_reaches_the_result(instructions):
    a = torch.zeros(1, 4, 100)
    a[0, 2, 77] = torch.nan
    result = multiply(a, torch.ones(1, 100, 64), instructions)
    assert result[0].isnan().all(1).tolist() == [0, 0, 1, 0]


def products(x, weight, stack):
    hidden = torch.addmm(x[0], x, weight).relu()
    thin = x[:1] @ weight, x[:5] @ weight.t(), x @ weight[:, :1], x[:, :1] @ weight[:1]
    return hidden @ weight.t(), hidden.t() @ x, torch.bmm(stack, stack.mT), *thin


@needs_avx2
@pytest.mark.slow
def test_compiled_code_calls_it_and_a_damaged_library_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("REFRL_CACHE", str(tmp_path))
    with mock.patch("ctypes.CDLL"):
        product.load_product.__wrapped__(NATIVE)
    (library,) = tmp_path.glob("compiled/*.so")
    size = library.stat().st_size
    library.write_bytes(library.read_bytes()[: size // 3])  # loading this gives SIGBUS
    product.load_product.cache_clear()
    product.has_product.cache_clear()

    torch.manual_seed(0)
    inputs = torch.randn(3, 100, 100)[0], torch.randn(100, 100) / 10, torch.randn(2, 30, 70)
    accelerator = Accelerator(True, Products(own=True))
    ours = accelerator(products)(*inputs)
    assert accelerator.compiled
    torch.testing.assert_close(ours, products(*inputs), atol=1e-4, rtol=1e-4)
    assert torch.equal(ours[2], multiply(inputs[2], inputs[2].mT))
    assert library.stat().st_size == size


@needs_avx2
def test_torchs_products_stand_in_if_it_cannot_be_built(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("REFRL_CACHE", str(tmp_path))
    monkeypatch.setattr(product, "FLAGS", ["--no-such-flag"])
    monkeypatch.setattr(aot, "has_product", functools.cache(product.has_product.__wrapped__))
    product.load_product.cache_clear()
    inputs, leaves = tuple(torch.randn(2, 16, 16)), []
    traced, built = trace(torch.mm, flatten((inputs, {}), leaves), leaves, {}), []
    monkeypatch.setattr(aot, "_build", lambda graph, *_: built.append(graph.code))
    monkeypatch.setattr(aot, "_open", lambda path: None)
    for _ in range(2):
        aot.compile_trace(traced, leaves, Products(own=True), "mm")
    assert built == [traced.graph.code] * 2
    warnings = capsys.readouterr().err
    assert "no-such-flag" in warnings and warnings.count("Warning:") == 1


@pytest.mark.parametrize(
    "is_amd, capability, threads, earlier, expected",
    [
        (True, "AVX2", 1, {}, {"own"}),
        (False, "AVX2", 1, {}, {"own"}),
        (True, "AVX512", 1, {}, {"own", "onednn"}),
        (False, "AVX512", 1, {}, {"own"}),
        (True, "AVX512", 2, {}, {"onednn"}),
        (False, "DEFAULT", 1, {"own": True}, set()),
        (True, "AVX2", 2, {}, set()),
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
    assert {route for route in ("own", "onednn") if getattr(chosen, route)} == expected
