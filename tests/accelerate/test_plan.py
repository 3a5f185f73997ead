"""What repeating recorded calls on fixed buffers could get wrong, and eager code cannot."""

import pytest
import torch

import refrl
from refrl.accelerate.backends import record
from refrl.accelerate.backends.plan import Kernel, Plan, View, allocate
from refrl.accelerate.function import Accelerator

pytestmark = [pytest.mark.slow, pytest.mark.extras]


class Everything(torch.nn.Module):
    """Each kind of draw, and operations that torch runs between the kernels."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(-1, 1, 24).view(6, 4))
        self.register_buffer("total", torch.zeros(6))

    @torch.no_grad()
    def forward(self, x, index):
        hidden = (x @ self.weight.t()).tanh()
        self.total += hidden.sum(0)
        like = hidden.t() if torch.__version__ >= "2.13" else hidden  # 2.8 loses its strides
        draws = torch.randn(3), torch.rand(40), torch.randn_like(like), torch.rand_like(x)
        draws += torch.randint_like(index, 7), torch.empty(5).normal_(3, 2), torch.randperm(6)
        ordered, places = (hidden * torch.tensor([3.0, 1, 4, 1, 5, 9])).sort(-1)
        draws += (torch.nn.functional.one_hot(index, num_classes=5),)
        return *draws, ordered[:, 1:], places, hidden[index] * 2, self.total, x


def arguments():
    return torch.randn(9, 4)[2:7], torch.randint(5, (3,))


def history(accelerator):
    torch.manual_seed(0)
    module, results = Everything(), []
    call = accelerator(module)
    for step in range(6):
        if step == 3:
            module.weight.data = torch.randn(7, 4)[1:]
            module.total.data = torch.ones(6)
        results.append(call(*arguments()))
        if not accelerator.compile:
            results[-1] = tuple(each.clone() for each in results[-1])
    return results


def test_results_are_eagers_and_outlast_later_calls_and_moved_weights():
    compiled = history(accelerator := Accelerator(True))
    assert accelerator.compiled
    torch.testing.assert_close(compiled, history(Accelerator(False)))


def test_a_lent_result_is_the_current_one():
    module, accelerator, (x, index) = Everything(), Accelerator(True), arguments()
    call = accelerator(module).bind((x, index), {}, lend_to=list)
    for _ in range(3):
        x.normal_()
        torch.testing.assert_close(call()[-3], (x @ module.weight.t()).tanh()[index] * 2)
    assert accelerator.compiled


def test_two_borrowers_each_get_their_own_answer_and_a_new_loan_follows_all_changes():
    weight, names, accelerator = torch.ones(3), ["first"], Accelerator(True)
    function, (x, y) = accelerator(lambda x: {names[0]: x * weight}), torch.randn(2, 3)
    on_x, on_y = (function.bind((each,), {}, lend_to=dict) for each in (x, y))
    for call, given in (on_x, x), (on_x, x), (on_y, y), (on_x, x):
        given.normal_()
        assert torch.equal(call()["first"], given)
    weight.data, names[0] = torch.full((3,), 2.0), "second"
    assert torch.equal(function.bind((x,), {}, lend_to=dict)()["second"], 2 * x)
    assert accelerator.compiled


def test_a_kernels_error_is_raised():
    call, (x, index) = Accelerator(True)(Everything()), arguments()
    call(x, index)
    with pytest.raises(RuntimeError, match=r"^index out of bounds"):
        call(x, index + 5)


def test_a_plan_that_misses_a_step_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("REFRL_CACHE", str(tmp_path))
    monkeypatch.setitem(record.DRAWS, torch.ops.aten.randn.default, lambda _: ("zero_",))
    accelerator = Accelerator(True)
    assert accelerator(lambda x: x + torch.randn(3))(torch.zeros(3)).all()
    assert not accelerator.compiled and not list(tmp_path.glob("compiled/*.so"))


@pytest.mark.parametrize("start, compiles", [(2, False), (3, True)])
def test_a_write_shows_through_another_view(start, compiles):
    whole = torch.zeros(6)
    written, read = whole[:3], whole[start : start + 3]
    accelerator = Accelerator(True)
    call = accelerator(lambda x: (written.add_(x), read * 1)[1])
    assert [call(torch.ones(3)).sum() for _ in range(2)] == ([0, 0] if compiles else [1, 2])
    assert accelerator.compiled == compiles


def test_an_overlap_that_begins_at_a_later_call_is_noticed():
    def bump(a, b):
        return a.add_(1) + b

    for other, expected in (slice(1, 5), [2, 2, 2, 2]), (slice(4), [1, 2, 2, 2]):
        call, x = (accelerator := Accelerator(True))(bump), torch.zeros(9)
        assert call(x[1:5].clone(), x[5:]).tolist() == [1] * 4 and accelerator.compiled
        assert call(x[1:5], x[other]).tolist() == expected
    a, b = torch.zeros(4), torch.zeros(4)
    call = Accelerator(True)(lambda: bump(a, b))
    call()
    b.data = a.data
    assert call().tolist() == [4] * 4


def test_a_view_with_other_signs_than_its_memory_is_read_by_its_values():
    z, accelerator = torch.tensor([1j]), Accelerator(True)
    double, kept = accelerator(lambda x: 2 * x), z.conj().imag
    assert [double(x).item() for x in (kept, z.imag, kept)] == [-2, 2, -2] and accelerator.compiled
    assert accelerator(lambda: 2 * kept)() == -2


def test_a_copy_of_a_tensor_that_then_changes_has_its_old_value():
    def history(accelerator):
        torch.manual_seed(0)
        network, (a, b, c, d, e, f) = torch.nn.Linear(3, 3), map(torch.clone, torch.randn(6, 3, 3))
        old, optimizer = refrl.frozen_copy(network), refrl.Adam(network.parameters(), 0.1)

        def update(x, y):
            loss = network(x).square().mean()
            old.load_state_dict(network.state_dict())
            refrl.descend(optimizer, loss)
            for first, second in [(a, b), (x, y)]:
                kept = first.clone()
                first.copy_(second), second.copy_(kept)
            kept = c.t().clone(), e.clone()
            c.add_(x), e.index_put_((torch.arange(2),), x[:2], accumulate=True)
            d.copy_(kept[0]), f.copy_(kept[1])

        call, arguments = accelerator(update), [torch.randn(3, 3), torch.randn(3, 3)]
        for _ in range(3):
            call(*arguments)
        assert accelerator.compiled == accelerator.compile
        return old.state_dict(), a, b, c, d, e, f, arguments

    torch.testing.assert_close(history(Accelerator(True)), history(Accelerator(False)))


def test_scratch_is_shared_only_once_it_is_done_with():
    steps = [Kernel("", [(a, 0), (b, 0)]) for a, b in [(1, 2), (2, 3), (3, 4), (4, 5), (5, 6)]]
    result = View(3, 0, (2,), (1,), torch.float32)
    memory = allocate(Plan(steps, [result], dict.fromkeys(range(2, 7), 8), {}, 1, 7))
    assert memory[2] is memory[4] is memory[6]
    assert len({id(memory[buffer]) for buffer in (2, 3, 5)}) == 3
