"""A captured function does what the eager one does, or says why not and runs eagerly."""

import itertools
import random
from collections import OrderedDict
from types import MappingProxyType

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from torch import nn

import refrl
from refrl.accelerate.capture.watch import Watch
from refrl.accelerate.function import Accelerator
from refrl.accelerate.native.shortcuts import load_shortcuts
from tests.harness import assert_same_run

SCALE = 1.0


@pytest.fixture(autouse=True, params=["c++", "python"])
def guards(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr("refrl.accelerate.native.shortcuts._built", dict)
    load_shortcuts()


class Learner(nn.Module):
    """A regression. Each subclass is an edit that a user might make to a copied script."""

    eager_because = None
    sizes = (8,)

    def __init__(self):
        super().__init__()
        self.net = self.make_net()
        self.optimizer = self.make_optimizer(list(self.net.parameters()))
        self.count, self.weight, self.eps = 0, 1.0, torch.tensor(0.5)

    def make_net(self):
        return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))

    def make_optimizer(self, params):
        return refrl.Adam(params, 1e-2)

    def shape(self, error):
        return error

    def step(self, loss):
        refrl.descend(self.optimizer, loss, max_grad_norm=0.5)

    def between(self, call):
        """What the loop does between two updates."""

    def update(self, batch):
        error = self.net(batch["x"] + 0.1 * torch.randn_like(batch["x"])) - batch["next", "y"]
        loss = self.shape(error).square().sum() / len(error)
        self.step(loss)
        batch["td_error"] = error.detach()
        return {"loss": loss}


EDITS = {"none": Learner}


def edit(name, eager_because=None, **members):
    EDITS[name] = type(name, (Learner,), {"eager_because": eager_because, **members})


def counter(self, error):
    self.count += 1
    return error * (1 + self.count % 10 // 9)


def class_counter(self, error):
    type(self).calls += 1
    return error * type(self).calls


def rebind(self, error):
    self.eps = 0.9 * self.eps + 0.1 * error.detach().mean()
    return error - self.eps


def rebind_data(self, loss):
    Learner.step(self, loss)
    self.net[0].bias.data = self.net[0].bias.data * 0.5


def first_call_only(self, error):
    if self.count == 0:
        self.count = 1
        self.eps.fill_(2.0)
    return error * self.eps


def change_global(self, call):
    global SCALE
    SCALE = 1.0 + (call > 3)


def with_scheduler(lr):
    def make_optimizer(self, params):
        optimizer = torch.optim.Adam(params, lr=lr(), fused=True)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        return optimizer

    return make_optimizer


def step_scheduler(self, loss):
    Learner.step(self, loss)
    self.scheduler.step()


def keep_gradients(self, loss):
    loss.backward()
    self.optimizer.step()


def zero_last(self, loss):
    keep_gradients(self, loss)
    self.optimizer.zero_grad()


def zero_in_place(self, loss):
    self.optimizer.zero_grad(set_to_none=False)
    keep_gradients(self, loss)


def backward_only(self, loss):
    self.optimizer.zero_grad()
    loss.backward()


def reload_optimizer(self, call):
    if call == 3:
        state = self.optimizer.state_dict()
        state["state"] = {
            i: {k: v * 0 + 1 for k, v in s.items()} for i, s in state["state"].items()
        }
        self.optimizer.load_state_dict(state)


def holding(name, make):
    def make_net(self):
        setattr(self, name, make())
        return Learner.make_net(self)

    return make_net


def halve_eps(self, call):
    self.eps.mul_(0.7)


def optimizer(kind, **options):
    return lambda self, params: kind(params, **options)


# Python state.
edit("counter", "self.count", shape=counter)
edit(
    "class_counter",
    "calls",
    shape=class_counter,
    make_net=lambda s: setattr(type(s), "calls", 0) or Learner.make_net(s),
)
edit("first_call_only", "self.count", shape=first_call_only)
edit(
    "attribute",
    "self.weight",
    shape=lambda s, e: e * s.weight,
    between=lambda s, i: setattr(s, "weight", 1.0 + i),
)
edit(
    "rare_branch",
    "self.count",
    shape=lambda s, e: e * 3 if s.count == 5 else e,
    between=lambda s, i: setattr(s, "count", i),
)
edit("global", "SCALE", shape=lambda s, e: e * SCALE, between=change_global)
edit(
    "config_value",
    "self.cfg",
    make_net=holding("cfg", lambda: OmegaConf.create({"loss": {"scale": 1.0}})),
    shape=lambda s, e: e * s.cfg.loss.scale,
    between=lambda s, i: s.cfg.loss.__setattr__("scale", 1.0 + i),
)
edit(
    "numpy_array",
    "self.table",
    make_net=holding("table", lambda: np.ones(2)),
    shape=lambda s, e: e * s.table[0],
    between=lambda s, i: s.table.fill(i),
)
edit("requires_grad", "requires_grad", between=lambda s, i: s.net[0].requires_grad_(i < 3))
edit(
    "eval_mode",
    "training",
    make_net=lambda s: nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1)),
    between=lambda s, i: s.train(i < 3),
)
# Random numbers from outside torch's own generator.
edit("numpy_random", "np.random", shape=lambda s, e: e * np.random.rand())
edit("python_random", "random", shape=lambda s, e: e * random.random())
edit(
    "numpy_generator",
    "self.rng",
    make_net=holding("rng", lambda: np.random.default_rng(0)),
    shape=lambda s, e: e * s.rng.random(),
)
edit(
    "torch_generator",
    "self.rng",
    make_net=holding("rng", torch.Generator),
    shape=lambda s, e: e * torch.rand((), generator=s.rng),
)
# Rebound tensors.
edit("rebound_inside", "self.eps", shape=rebind)
edit("rebound_data", "it changes", step=rebind_data)
edit(
    "rebound_outside",
    shape=lambda s, e: e * s.eps,
    between=lambda s, i: i == 3 and setattr(s, "eps", s.eps * 3),
)
edit("optimizer_reloaded", between=reload_optimizer)
# Schedules.
edit(
    "float_lr",
    "lr",
    make_optimizer=optimizer(torch.optim.Adam, lr=0.01, fused=True),
    between=lambda s, i: refrl.set_lr(s.optimizer, 0.01 / (i + 1)),
)
edit("tensor_lr", between=lambda s, i: refrl.set_lr(s.optimizer, 0.01 / (i + 1)))
edit(
    "scheduler_on_float",
    "changed",
    make_optimizer=with_scheduler(lambda: 0.01),
    between=lambda s, i: s.scheduler.step(),
)
edit(
    "scheduler_on_tensor",
    "keeps changing",
    make_optimizer=with_scheduler(lambda: torch.tensor(0.01)),
    between=lambda s, i: s.scheduler.step(),
)
edit("scheduler_inside", "it ", make_optimizer=with_scheduler(lambda: 0.01), step=step_scheduler)
# A stored tensor: live as an operand, frozen as a number.
edit("operand", shape=lambda s, e: (e * s.eps).clamp(-s.eps, s.eps), between=halve_eps)
for name, read in {
    "item": lambda s, e: e * s.eps.item(),
    "float": lambda s, e: e * float(s.eps),
    "if": lambda s, e: e * 2 if s.eps > 0.2 else e,
    "tolist": lambda s, e: e * s.eps.tolist(),
    "numpy": lambda s, e: e * s.eps.numpy().sum(),
    "clamp": lambda s, e: e.clamp(0, s.eps),
    "alpha": lambda s, e: torch.add(e, e, alpha=s.eps),
    "full": lambda s, e: e * torch.full((1,), s.eps),
    "tensor": lambda s, e: e * torch.tensor([s.eps]),
}.items():
    edit(f"read_by_{name}", "Python value", shape=read, between=halve_eps)
edit(
    "if_stored",
    "in an `if`",
    shape=lambda s, e: e * 2 if s.eps else e,
    between=lambda s, i: s.eps.fill_(i < 3),
)
edit(
    "if_changed_inside",
    "also changes",
    shape=lambda s, e: e * 2 if s.eps.copy_(1 - s.eps.round()) else e,
)
edit("mask", "depends on the data", shape=lambda s, e: e[e > 0])
# Shapes.
edit("two_batch_sizes", sizes=(8, 5))
edit("many_batch_sizes", "different shapes", sizes=(8, 7, 6, 5, 4))
# Gradients.
edit("zero_grad_last", step=zero_last)
edit("no_zero_grad", ".grad", step=keep_gradients)
edit("zero_grad_in_place", ".grad", step=zero_in_place)
edit("step_outside", "outside", step=backward_only, between=lambda s, i: s.optimizer.step())
# Optimisers and layers.
edit(
    "adam_options",
    make_optimizer=optimizer(refrl.Adam, lr=0.01, weight_decay=0.3, amsgrad=True, maximize=True),
)
edit("adamw", make_optimizer=optimizer(torch.optim.AdamW, lr=0.01, weight_decay=0.3, fused=True))
edit("adam_default", make_optimizer=optimizer(torch.optim.Adam, lr=0.01))
edit(
    "adam_foreach",
    make_optimizer=optimizer(torch.optim.Adam, lr=0.01, foreach=True),
)
edit("rmsprop", make_optimizer=optimizer(torch.optim.RMSprop, lr=0.01, momentum=0.5, centered=True))
edit("sgd", make_optimizer=optimizer(torch.optim.SGD, lr=0.1))
edit(
    "sgd_momentum",
    "first step of SGD",
    make_optimizer=optimizer(torch.optim.SGD, lr=0.1, momentum=0.9),
)
edit("nadam", "first step of NAdam", make_optimizer=optimizer(torch.optim.NAdam))
edit(
    "norms",
    make_net=lambda s: nn.Sequential(
        nn.Linear(3, 8, bias=False),
        nn.BatchNorm1d(8),
        nn.Dropout(0.2),
        nn.LayerNorm(8),
        nn.Linear(8, 1),
    ),
)


def history(kind, accelerator, calls=24):
    global SCALE
    SCALE = 1.0
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    learner = kind()
    update, seen = accelerator(learner.update), []
    for call, size in zip(range(calls), itertools.cycle(kind.sizes)):
        batch = TensorDict({"x": torch.randn(size, 3), "next": {"y": torch.randn(size, 1)}}, [size])
        seen += [update(batch)["loss"].detach(), batch["td_error"]]
        learner.between(call)
    return seen, learner.state_dict(), learner.optimizer.state_dict()["state"], torch.rand(1)


@pytest.mark.extras
@pytest.mark.parametrize("kind", EDITS.values(), ids=list(EDITS))
def test_an_edit_equals_eager_or_runs_eagerly_with_one_warning(kind, uncompiled_graphs, capsys):
    accelerator = Accelerator(compile=True)
    captured, eager = history(kind, accelerator), history(kind, Accelerator(compile=False))
    torch.testing.assert_close(captured, eager, atol=2e-5, rtol=1e-4)
    warnings = capsys.readouterr().err
    assert warnings.count("runs eagerly") == (kind.eager_because is not None), warnings
    assert (kind.eager_because or "") in warnings
    assert accelerator.compiled == (kind.eager_because is None)


def test_a_recheck_catches_state_that_no_guard_sees(uncompiled_graphs, capsys):
    hidden, accelerator = itertools.count(), Accelerator(compile=True)
    function = accelerator(lambda x: x * next(hidden))
    assert function(torch.ones(1)) == function(torch.ones(1))
    accelerator.recheck()
    assert function(torch.ones(1)) != function(torch.ones(1))
    assert "runs eagerly" in capsys.readouterr().err


class Settings:
    shared = 1.0

    def __init__(self):
        self.own, self.table, self.empty = 1.0, {"last": 1.0}, {}

    def scale(self, x):
        return x * self.own * self.shared * self.table.get("last", 3) * self.empty.get("new", 1)

    def set(self, value):
        self.own = value


WRITES = {
    "an attribute": lambda s: s.set(2.0),
    "an equal value of another type": lambda s: s.set(True),
    "its dict": lambda s: vars(s).update(own=2.0),
    "a new attribute": lambda s: setattr(s, "shared", 2.0),
    "a deleted attribute": lambda s: delattr(s, "own"),
    "the class": lambda s: setattr(type(s), "shared", 2.0),
    "a renamed key": lambda s: s.table.update(other=s.table.pop("last")),
    "a refilled dict": lambda s: (s.table.clear(), s.table.update({"last": 2.0})),
    "an empty dict": lambda s: s.empty.update({"new": 2.0}),
}


@pytest.mark.extras
@pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))
def test_every_kind_of_write_changes_a_version(write):
    kind = type("Mine", (Settings,), {})
    settings, other = kind(), kind()
    for _ in range(100):  # until Python has a shortcut for this store
        other.set(1.0), settings.set(settings.own)
    watch, own = Watch(settings.scale), settings.own
    settings.set(5.0), settings.set(own)
    assert watch.is_current() and watch.is_current()
    write(settings)
    assert not watch.is_current() and not watch.is_current()


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * SCALE


class Hidden(dict):
    weight = property(lambda _: SCALE)
    by_class = classmethod(lambda _: SCALE)


def hidden_state():
    """For each place, a function that reads it and one that changes it."""
    cfg = OmegaConf.create({"rate": 1.0, "loss": {"rate": "${rate}"}})
    section, mine, tensor, plain = cfg.loss, Hidden(), torch.ones(1), {"a": 1.0, "b": 2.0}
    ordered, view = OrderedDict(plain), MappingProxyType(table := {"a": 1.0})

    def helper():
        return helper.scale

    def first(mapping):
        return next(iter(mapping.values()))

    def rescale():
        globals()["SCALE"] = 2.0

    mine.scale = tensor.scale = helper.scale = 1.0
    return {
        "property": (lambda x: x * mine.weight, rescale),
        "class method": (lambda x: x * mine.by_class(), rescale),
        "autograd function": (lambda x: Reversal.apply(x), rescale),
        "dict subclass": (lambda x: x * mine.scale, lambda: setattr(mine, "scale", 2.0)),
        "tensor": (lambda x: x * tensor.scale, lambda: setattr(tensor, "scale", 2.0)),
        "function": (lambda x: x * helper(), lambda: setattr(helper, "scale", 2.0)),
        "interpolation": (lambda x: x * section.rate, lambda: setattr(cfg, "rate", 2.0)),
        "order": (lambda x: x * first(plain), lambda: plain.update(a=plain.pop("a"))),
        "move_to_end": (lambda x: x * first(ordered), lambda: ordered.move_to_end("a")),
        "proxy": (lambda x: x * view["a"], lambda: table.update(a=2.0)),
    }


@pytest.mark.extras
@pytest.mark.parametrize("place", hidden_state())
def test_state_is_followed_wherever_python_keeps_it(place, uncompiled_graphs, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    read, change = hidden_state()[place]
    function = (accelerator := Accelerator(True))(read)
    assert all(function(torch.ones(1)) == 1 for _ in range(3)) and accelerator.compiled
    change()
    assert function(torch.ones(1)) == 2


@pytest.mark.extras
def test_arguments_unlike_the_last_never_get_its_graph(uncompiled_graphs):
    def summary(batch):
        return {key: value.flatten()[-2:].sum() / len(value) for key, value in batch.items()}

    x = torch.arange(4.0).view(2, 2) ** 2
    for other in {"b": x}, {"a": x.double()}, {"a": x[:1]}, {"a": x.t()}, {"a": x, "b": x}:
        function = (accelerator := Accelerator(True))(summary)
        for batch in {"a": x}, {"a": x}, other, other, {"a": x}:
            torch.testing.assert_close(function(batch), summary(batch))
        assert accelerator.compiled


def test_a_closure_and_a_number_argument_are_not_frozen(uncompiled_graphs):
    scale = 1.0
    by_closure, by_argument = Accelerator(True)(lambda x: x * scale), Accelerator(True)(torch.mul)
    assert by_closure(torch.ones(1)) == by_argument(torch.ones(1), 1.0) == 1
    scale = 2.0
    assert by_closure(torch.ones(1)) == by_argument(torch.ones(1), 2.0) == 2


@pytest.mark.extras
@pytest.mark.parametrize(
    "change", [torch.t, torch.Tensor.double, lambda w: w[:1], lambda w: torch.linalg.qr(w)[0]]
)
def test_memory_with_another_layout_is_noticed(change, uncompiled_graphs, capsys):
    weight = nn.Parameter(torch.randn(3, 3))
    double = Accelerator(True)(lambda: 2 * weight.detach())
    double(), double()
    weight.data = change(weight.data)
    assert torch.equal(double(), 2 * weight)
    assert "a tensor's shape, strides, dtype" in capsys.readouterr().err


def test_a_weight_that_is_used_through_data_is_followed_to_new_memory(uncompiled_graphs):
    weight, accelerator = nn.Parameter(torch.zeros(2)), Accelerator(True)
    add = accelerator(lambda x: weight.data.add_(x))
    add(torch.ones(2))
    weight.data = torch.full((2,), 5.0)
    add(torch.ones(2))
    assert weight.tolist() == [6, 6] and accelerator.compiled


def test_tensors_that_shared_memory_are_followed_apart(uncompiled_graphs, capsys):
    weight = torch.zeros(2)
    target = weight.detach()
    total = (accelerator := Accelerator(True))(lambda: weight + 2 * target)
    assert not (total().any() or total().any()) and accelerator.compiled
    target.data = torch.ones(2)
    assert total().tolist() == [2, 2]
    assert "memory that two tensors share" in capsys.readouterr().err


@pytest.mark.extras
def test_a_later_call_in_another_mode_gets_eagers_result(uncompiled_graphs):
    def square(x):
        return x @ x + torch.is_grad_enabled()

    function, x = (accelerator := Accelerator(True))(square), torch.ones(2, 2)
    for mode in [torch.enable_grad(), torch.no_grad(), torch.autocast("cpu")] * 2:
        with mode:
            torch.testing.assert_close([function(x), function(x)], [square(x)] * 2)
    assert accelerator.compiled
    assert function(x.requires_grad_()).requires_grad


def test_one_tensor_passed_twice_is_still_two_arguments(uncompiled_graphs):
    subtract, x = Accelerator(compile=True)(lambda a, b: a - b), torch.ones(2)
    assert (subtract(x, x) == 0).all()
    assert (subtract(x, -x) == 2).all()


def test_a_write_reaches_an_argument_that_is_not_contiguous(uncompiled_graphs):
    x, accelerator = torch.zeros(2, 2), Accelerator(compile=True)
    accelerator(lambda column: column.add_(1).sum())(x[:, 0])
    assert accelerator.compiled and x.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("compiling", [False, True])
def test_subnormal_numbers_are_zero_inside_a_function_and_nowhere_else(
    compiling, uncompiled_graphs
):
    shrink, x = Accelerator(compiling)(lambda x: x * 1e-10), torch.tensor([1e-30, 1e-20])
    assert (shrink(x) > 0).tolist() == [False, True]
    with pytest.raises(TypeError):
        shrink(None)
    assert (x * 1e-10 > 0).all()


def test_a_bug_in_the_function_shows_as_itself(uncompiled_graphs, capsys):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        Accelerator(compile=True)(lambda x: x @ x)(torch.ones(2, 3))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["td3", "ppo"])
@pytest.mark.parametrize("guards", ["python"], indirect=True)
@pytest.mark.slow
def test_without_a_compiler_the_trace_runs_and_gives_eagers_bits(name, train, monkeypatch, capsys):
    task = [name, "env=pendulum"]
    with monkeypatch.context() as machine:
        machine.setenv("CXX", "no-such-compiler")
        run = train(*task, "compile=true", stop_at=64)
    accelerator = run.parts["run"]._session.accelerator
    assert all(each.graphs for each in accelerator.functions) and not accelerator.eager
    assert not run.summary["compiled"] and capsys.readouterr().err.count("No working C++") == 1
    assert_same_run(train.resume(name, run, "compile=auto"), train(*task))
