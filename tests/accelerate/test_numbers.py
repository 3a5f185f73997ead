"""A sweep over a script's constants compiles once, and each job still gets its own values."""

import dataclasses

import pytest
import torch

import refrl
from refrl.accelerate.backends import aot
from refrl.accelerate.backends.numbers import lift_numbers
from refrl.accelerate.capture.layout import flatten
from refrl.accelerate.capture.trace import trace
from refrl.accelerate.function import Accelerator
from tests.conftest import ROOT
from tests.harness import SCRIPTS, Script, accelerated_calls

pytestmark = pytest.mark.slow
OLD_COPY = Script(ROOT / "tests/fixtures/format_1/my_td3/td3.py")


def graphs(train, script, factor):
    swept = ("loss.", "exploration.", "optim.max_grad_norm")
    settings = [
        f"{key}={value * factor}"
        for key, value in script.defaults.items()
        if key.startswith(swept) and type(value) is float
    ]
    short = script.only_known({"optim.sequence_length": 2, "collector.total_frames": 48})
    _, calls = accelerated_calls(train, script, *script.on("Noise"), *short, *settings)
    for function, args, kwargs in calls.values():
        leaves = []
        with torch.set_grad_enabled(function.__name__ != "explore"):
            traced = trace(function, flatten((args, kwargs), leaves), leaves)
        graph, numbers = lift_numbers(traced.graph)
        yield dataclasses.replace(traced, graph=graph).fingerprint(), str(numbers)


@pytest.mark.parametrize("name", [*SCRIPTS, "old copy"])
def test_no_setting_of_a_loss_is_part_of_the_compiled_code(name, train):
    first, second = (dict(graphs(train, SCRIPTS.get(name, OLD_COPY), x)) for x in (1, 0.9))
    assert list(first) == list(second) and first != second


def test_shared_code_computes_with_each_callers_numbers(monkeypatch):
    def outputs(accelerator, a, b):
        def mixed(x, wide, counts):
            x, target = x.clone(), x.flip(0)
            torch._foreach_lerp_([target], [x], a)
            target.mul_(1 - a).add_(x, alpha=a)
            torch._foreach_mul_([target], 1 + b)
            torch._foreach_add_([target], [x.sub(target, alpha=b)], alpha=a)
            torch._foreach_clamp_min_([target], -b)  # as clip_grad_value_ does
            torch._foreach_clamp_max_([target], 1 + b)
            chosen = torch.where(x > a, b, 1 - b)
            powers = a**counts * (counts > 1)
            return target, chosen, powers, wide * b, (b - x.mul_(a) / b).clamp(-a, b), counts * 2

        return accelerator(mixed)(torch.linspace(-2, 2, 9), torch.ones(2).double(), torch.arange(4))

    for a, b in [(0.3, 0.3), (0.99, 0.1), (0.5, 1e-3)]:
        compiled = outputs(accelerator := Accelerator(compile=True), a, b)
        assert accelerator.compiled and compiled[3].tolist() == [b, b]
        torch.testing.assert_close(compiled, outputs(Accelerator(compile=False), a, b))
        monkeypatch.setattr(aot, "record", lambda *_: pytest.fail("it compiled again"))


def test_a_sweep_of_torchs_own_adam_shares_its_code_too(monkeypatch):
    def weights(accelerator, lr, decay):
        pair = [torch.linspace(-2, 2, 9).double().requires_grad_() for _ in range(2)]
        kinds = zip((torch.optim.Adam, torch.optim.AdamW), pair, strict=True)
        optimizers = [kind([weight], lr, weight_decay=decay, fused=True) for kind, weight in kinds]

        @accelerator
        def update():
            for optimizer, weight in zip(optimizers, pair, strict=True):
                refrl.descend(optimizer, weight.cos().sum())

        for _ in range(3):
            update()
        assert accelerator.compiled == accelerator.compile
        return pair

    for lr, decay in [(0.1, 0.7), (0.3, 0.2)]:
        compiled = weights(Accelerator(compile=True), lr, decay)
        eager = weights(Accelerator(compile=False), lr, decay)
        torch.testing.assert_close(compiled, eager, atol=1e-12, rtol=0)
        monkeypatch.setattr(aot, "record", lambda *_: pytest.fail("it compiled again"))
