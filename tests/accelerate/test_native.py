"""Each function in C++ against what it stands in for, and whole runs with and without them."""

import functools
import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict, lazy_stack

from refrl.accelerate.capture.layout import flatten, recogniser
from refrl.accelerate.capture.watch import Watch
from refrl.accelerate.function import Accelerator
from refrl.accelerate.native import shortcuts as native
from refrl.accelerate.native.shortcuts import shortcuts
from refrl.envs.finite import is_finite
from tests.harness import assert_same_run

pytestmark = [pytest.mark.extras, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
DTYPES = st.sampled_from([torch.bool, torch.uint8, torch.float16, torch.float32, torch.int64])
ROWS = st.lists(st.tuples(st.lists(st.integers(0, 3), max_size=2), DTYPES), max_size=4)


@pytest.fixture(autouse=True)
def _loaded():
    native.load_shortcuts()
    assert shortcuts.library


def fields(kinds, *shape):
    return {i: torch.randint(3, [*shape, *row]).to(dtype) for i, (row, dtype) in enumerate(kinds)}


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@seeded
@given(ROWS, st.lists(st.integers(0, 4), max_size=9))
def test_rows_are_taken_and_copied_as_by_torch(kinds, rows):
    torch.manual_seed(0)
    stored, index = {k: v[2:] for k, v in fields(kinds, 7).items()}, torch.tensor(rows).long()
    assert_equal(shortcuts.take(stored, index), {k: v[index] for k, v in stored.items()})
    tensors = [*stored.values(), torch.tensor(2.5), torch.randn(3, 2).t()]
    copies = shortcuts.copies(tensors)
    assert_equal(copies, tensors)
    assert shortcuts.addresses(tensors) == native.Shortcuts().addresses(tensors)
    assert not {each.data_ptr() for each in copies} & {each.data_ptr() for each in tensors} - {0}


def test_rows_that_it_cannot_take_are_left_to_the_caller():
    x, first = torch.randn(3, 2), torch.tensor([0])
    for index in [3], [-1], [[0]], [0.0], [True]:
        assert shortcuts.take({"x": x}, torch.tensor(index)) is None
    for other in x.t(), x.to_sparse(), x.to("meta"), x._neg_view(), x[0, 0]:
        assert shortcuts.take({"x": other}, first) is None


@seeded
@given(ROWS, st.integers(1, 3), st.integers(0, 3), st.integers(0, 8))
def test_rows_are_put_the_oldest_first_and_around_the_ring(kinds, streams, length, start):
    torch.manual_seed(0)
    rings, new = fields(kinds, 9), fields(kinds, streams, length)
    slots = (start + torch.arange(streams * length)) % 9
    expected = {k: rings[k].index_put([slots], new[k].transpose(0, 1).flatten(0, 1)) for k in new}
    assert shortcuts.put(rings, start, new)
    assert_equal(rings, expected)


def test_nothing_is_put_unless_all_fits():
    rings, x = {"a": torch.zeros(4, 2), "b": torch.zeros(4, 2)}, torch.ones(2, 2, 2)
    misfits = x.double(), x.mT, x[..., :1], x[0], x.clone().requires_grad_(), rings["b"][None]
    for new in {"a": x}, {"a": x, "c": x}, *({"a": x, "b": each} for each in misfits):
        assert not shortcuts.put(rings, 0, new)
    assert not any(shortcuts.put(rings, start, {"a": x, "b": x}) for start in (-1, 4))
    assert not rings["a"].any()


@seeded
@given(ROWS, st.integers(1, 3), st.integers(0, 3))
def test_a_step_is_stored_as_by_numpy(kinds, count, t):
    torch.manual_seed(0)
    expected, values = fields(kinds, count, 4), fields(kinds, count)
    arrays = {key: each.numpy().copy() for key, each in expected.items()}
    assert shortcuts.store(arrays, t, {key: each.numpy() for key, each in values.items()})
    for key, array in arrays.items():
        expected[key][:, t] = values[key]
        assert_equal(torch.from_numpy(array), expected[key])


def test_a_step_that_needs_more_than_a_copy_is_left_to_numpy():
    arrays, x = {"a": np.zeros((2, 3, 2), np.float32)}, np.ones((2, 2), np.float32)
    for value in x.astype(np.int32), x.astype(">f4"), x.T, x[:1], x[0], x[0, 0], x.tolist():
        assert not shortcuts.store(arrays, 0, {"a": value})
    assert not shortcuts.store(arrays, 3, {"a": x}) and not shortcuts.store(arrays, 0, {"b": x})
    assert not arrays["a"].any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("size", [1, 17, 200])
def test_a_value_that_is_not_finite_is_found_anywhere(dtype, size):
    for place in {0, size // 2, size - 1}:
        for value in np.nan, np.inf, -np.inf, 60_000:
            values = np.full(size, -60_000, dtype)
            values[place] = value
            record = np.array((values,), [("part", dtype, (size,))])
            for frame in values, np.repeat(values, 2)[::2], record:
                assert is_finite(frame) == (value == 60_000)


@pytest.mark.parametrize("high", [2, 3, 1000, 2**31 + 1, 2**32 - 1])
def test_rows_are_drawn_as_by_numpy(high):
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    for size in 1, 0, 255, 2:
        drawn = shortcuts.integers(ours.bit_generator.capsule, high, size)
        assert_equal(drawn, torch.from_numpy(theirs.integers(high, size=size)))
    assert ours.bit_generator.state == theirs.bit_generator.state
    assert all(shortcuts.integers(ours.bit_generator.capsule, n, 1) is None for n in (0, 1, 2**32))


@pytest.mark.slow
def test_compiled_code_draws_torchs_very_numbers():
    def draw(x):
        few = torch.randn(1), torch.randn(15), torch.rand(3), torch.randint_like(x, 7)
        left = torch.randn(16), torch.rand(2, dtype=torch.float64), torch.randint_like(x.int(), 7)
        return *few, torch.randint_like(x, 2**40), *left

    def history(function):
        torch.manual_seed(0)
        return [function(torch.zeros(3).long()) for _ in range(200)], torch.get_rng_state()

    assert_equal(history(compiled := Accelerator(True)(draw)), history(draw))
    ((_, program),) = compiled.graphs.values()
    assert sum(type(step) is functools.partial for step in program._steps) <= 3  # those left


def batch(size=(2,), **changes):
    return TensorDict({"a": torch.ones(2, 2), "next": {"b": torch.ones(2)}} | changes, size)


def test_arguments_are_recognised_only_if_all_that_a_graph_froze_is_the_same():
    x = torch.ones(2, 2)
    layout = flatten((batch(), [x, None], {"flag": True, "mode": "fast"}), leaves := [])
    recognises = recogniser(layout, leaves)

    def is_like(first=None, second=(x, None), kind=list, **flags):
        value = batch() if first is None else first, kind(second), {"flag": True, "mode": "fast"}
        value[2].update(flags)
        return recognises(value, found := []) and len(found) == 3 and found[2] is second[0]

    assert is_like() and is_like(second=(x + 1, None))
    tensors = x.t(), x[:1], x.double(), x.to("meta"), x.clone().requires_grad_(), x._neg_view()
    for other in *tensors, None, 1.0, x.numpy():
        assert not is_like(second=(other, None)), other
    for other in batch(()), batch(c=x), batch(next=x), lazy_stack(list(batch())), dict(batch()):
        assert not is_like(other), other
    assert not (is_like(kind=tuple) or is_like(flag=False) or is_like(flag=1) or is_like(mode="x"))
    with torch.autocast("cpu"):
        assert not is_like()


def test_unchanged_state_is_not_compared_again(monkeypatch):
    watch = Watch(network := torch.nn.Linear(2, 2))
    assert watch.is_current()
    monkeypatch.setattr(watch, "_has_same_objects", lambda: False)
    network.weight.data.add_(1)
    assert watch.is_current()
    network.register_forward_hook(print)
    assert not watch.is_current()


def test_nothing_is_leaked():
    x, index = torch.ones(1, 1, 2), torch.tensor([0])
    value, items = TensorDict({"x": x}), {x}

    def call():
        shortcuts.describe_arguments(value, []), shortcuts.describe_state([{}], [items], [x])
        shortcuts.put({0: torch.ones(2, 2)}, 0, {0: x}), shortcuts.addresses([x])
        return map(weakref.ref, [shortcuts.take({0: x}, index)[0], *shortcuts.copies([x, x.mT])])

    watched = x, index, items, value._tensordict, value._batch_size
    counts = list(map(sys.getrefcount, watched))
    made = [each for _ in range(10) for each in call()]
    gc.collect()
    assert not any(each() is not None for each in made)
    assert list(map(sys.getrefcount, watched)) == counts


RUNS = {
    "dqn": ["dqn", "env=cartpole", "replay_buffer.size=50", "env.num_envs=2"],
    "n-step": ["td3", "env=pendulum", "replay_buffer.n_step=3", "replay_buffer.prioritized=true"],
    "ppo": ["ppo", "env=pendulum", "env.num_envs=2"],
}


@pytest.mark.slow
@pytest.mark.parametrize("arguments", RUNS.values(), ids=list(RUNS))
def test_a_run_is_the_same_without_them(arguments, train):
    with_them = train(*arguments)
    vars(shortcuts).update(vars(native.Shortcuts()))
    assert_same_run(with_them, train(*arguments))


@pytest.mark.slow
def test_a_function_is_still_compiled_if_they_cannot_be_built(monkeypatch, capsys):
    vars(shortcuts).update(vars(native.Shortcuts()))
    monkeypatch.setattr(native, "_built", functools.cache(native._built.__wrapped__))
    monkeypatch.setattr(native, "sysconfig", SimpleNamespace(get_path=lambda _: "no-such-folder"))
    add = (accelerator := Accelerator(True))(lambda x: x + torch.rand(2))
    torch.manual_seed(0)
    ours = [add(torch.ones(2)) for _ in range(3)]
    torch.manual_seed(0)
    assert_equal(ours, [1 + torch.rand(2) for _ in range(3)])
    assert accelerator.compiled and not shortcuts.library
    assert "Python.h" in capsys.readouterr().err
