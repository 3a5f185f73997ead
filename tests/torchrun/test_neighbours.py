"""Sums within one machine, with a thread in place of each of three processes."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import pytest
import torch

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="elsewhere, gloo makes every exchange"
)


def in_each(work):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(work, range(3)))


@pytest.fixture
def three():
    barrier, said = threading.Barrier(3), {}

    def gather(rank, value):
        said[rank] = value
        barrier.wait()
        values = [said[i] for i in range(3)]
        barrier.wait()
        return values

    make = import_module("refrl.base.neighbours").Neighbours
    three = in_each(lambda rank: make(rank, 3, partial(gather, rank)))
    yield three
    for each in three:
        each.close()


def test_all_get_the_same_bits_whatever_the_size_and_layout(three):
    torch.manual_seed(0)
    kinds = [torch.randn(3, 400_000), torch.randn(3, 5, 4).double().mT, torch.randn(3).bfloat16()]
    kinds.append(torch.arange(15).view(3, 5))
    sums = [parts[0] + parts[1] + parts[2] for parts in kinds]
    assert not sums[0].equal(kinds[0][2] + kinds[0][1] + kinds[0][0])  # so the order counts
    agreed = in_each(lambda i: [three[i].sum_(parts[i], True, lambda: None) for parts in kinds])
    assert agreed == [[True] * 4] * 3
    assert all(part.equal(t) for parts, t in zip(kinds, sums, strict=True) for part in parts)
    assert three[0].takes(kinds[0][0]) and not three[0].takes(torch.empty(2**20))


def test_an_update_is_not_mixed_with_another_exchange_of_its_size(three):
    values = torch.ones(3, 5)
    assert not any(in_each(lambda i: three[i].sum_(values[i], i == 1, lambda: None)))
    assert values.eq(1).all()


def test_a_wait_ends_when_the_run_does_or_a_process_has_gone(three):
    def check():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        three[0].sum_(torch.ones(5), True, check)
    three[2].close()
    with pytest.raises(ConnectionError):
        three[1].sum_(torch.ones(5), True, check)
