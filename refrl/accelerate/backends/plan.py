"""The calls that compiled code makes, as data, and the program that repeats them.

It is to a CPU what a CUDA graph is to a GPU: buffers are allocated once, and a run of kernels is
one call into C++. Only what Inductor leaves to torch, such as a large draw, goes through Python.
"""

import ctypes
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refrl.accelerate.native.shortcuts import shortcuts

NOWHERE = 0  # the buffer at address 0, so that an offset into it is a plain number
FEW = 16  # from so many on, torch draws normal numbers in another way
DRAWN = {"normal_": torch.float32, "uniform_": torch.float32, "random_": torch.int64}  # draws.h


class View(NamedTuple):
    """A tensor, by where it lies."""

    buffer: int
    offset: int  # in bytes
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype


class Kernel(NamedTuple):
    name: str
    arguments: list[tuple[int, int]]  # a buffer and an offset for each
    threads: int = 1


class Operation(NamedTuple):
    name: str  # under `torch`
    args: Any
    kwargs: dict[str, Any]
    results: list[tuple[int, int]]  # which of its results it allocates, and as which buffer


class Plan(NamedTuple):
    """Buffers from 1 are the inputs. The others are scratch, constants or operations' results."""

    steps: list[Kernel | Operation]
    outputs: list[View]
    scratch: dict[int, int]  # each one's bytes
    constants: dict[int, Tensor]
    inputs: int
    buffers: int


def buffers_in(value: Any) -> Iterator[int]:
    if isinstance(value, View):
        yield value.buffer
    elif isinstance(value, Kernel):
        yield from (buffer for buffer, _ in value.arguments)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from buffers_in(item)


def allocate(plan: Plan) -> dict[int, Tensor]:
    """Memory for the scratch. One that is done with serves the next of its size, while cached."""
    uses = [sorted(plan.scratch.keys() & buffers_in(step)) for step in (*plan.steps, plan.outputs)]
    last = {buffer: when for when, used in enumerate(uses) for buffer in used}
    memory: dict[int, Tensor] = {}
    free: dict[int, list[Tensor]] = defaultdict(list)
    for when, used in enumerate(uses):
        for buffer in used:
            if buffer not in memory:
                spare = free[size := plan.scratch[buffer]]
                memory[buffer] = spare.pop() if spare else torch.empty(size, dtype=torch.uint8)
        for buffer in used:
            if last[buffer] == when:
                free[plan.scratch[buffer]].append(memory[buffer])
    return memory


def caller(
    libraries: list[ctypes.CDLL], kernels: list[Kernel], addresses: "array[int]"
) -> Callable[[], None]:
    """One call of runner.cpp, which is in the first library. `addresses` must keep its length."""
    words: list[Any] = []
    for name, arguments, threads in kernels:
        function = next(each[name] for each in libraries if hasattr(each, name))
        words += [ctypes.cast(function, ctypes.c_void_p).value, threads, len(arguments)]
        words += [word for pair in arguments for word in pair]
    run = libraries[0].run
    run.restype = ctypes.c_char_p
    calls = (ctypes.c_int64 * (len(words) + 1))(*words)
    buffers = (ctypes.c_int64 * len(addresses)).from_buffer(addresses)

    def call() -> None:
        if message := run(calls, buffers):
            raise RuntimeError(re.sub(r".*\.cpp:\d+, ", "", message.decode(errors="replace")))

    return call


def _as_kernel(step: Kernel | Operation) -> Kernel | Operation:
    """A draw of a few numbers, which through torch would take as long as a small network."""
    if isinstance(step, Operation) and (name := step.name.removeprefix("Tensor.")) in DRAWN:
        view, *numbers = step.args
        count, is_standard = math.prod(view.shape), name == "random_" or numbers in ([], [0, 1])
        if count < FEW and view.dtype == DRAWN[name] and is_standard:
            sizes = [(NOWHERE, int(number)) for number in (count, *numbers)]
            return Kernel(f"draw_{name}", [view[:2], *sizes])
    return step


class Program:
    """`fixed` are the last inputs, the same in every call. `check` sees the others' addresses."""

    def __init__(
        self,
        plan: Plan,
        libraries: list[ctypes.CDLL],
        fixed: list[Tensor],
        check: Callable[[bytes], Any] = id,
    ) -> None:
        self._check = check
        self._tensors: list[Any] = [None] * plan.buffers
        self._addresses = array("q", [0] * plan.buffers)
        self._given = slice(1, 1 + plan.inputs - len(fixed))
        self._given_addresses = memoryview(self._addresses)[self._given].cast("B")
        self._borrowers: list[Tensor] | None = None
        own = allocate(plan) | plan.constants | dict(enumerate(fixed, self._given.stop))
        for buffer, tensor in own.items():
            self._tensors[buffer], self._addresses[buffer] = tensor, tensor.data_ptr()
        self._steps: list[Callable[[], Any]] = []
        if shortcuts.library:
            plan = plan._replace(steps=list(map(_as_kernel, plan.steps)))
            libraries = [*libraries, shortcuts.library]
        for kind, group in groupby(plan.steps, type):
            steps: list[Any] = list(group)
            if kind is Kernel:
                self._steps.append(caller(libraries, steps, self._addresses))
            else:
                self._steps += map(self._operation, steps)
        self._outputs = self._reader(plan.outputs)

    def __call__(self, inputs: list[Tensor], lends: bool = False) -> list[Tensor]:
        """`weight.data = ...` changes an address. A borrower's list is read only once."""
        if inputs is not self._borrowers:
            self._check(addresses := shortcuts.addresses(inputs))
            self._tensors[self._given], self._given_addresses[:] = inputs, addresses
            self._borrowers = inputs if lends else None
            # So that those addresses stay valid, whatever a simulator does to the weights.
            self._kept = list(map(Tensor.untyped_storage, inputs)) if lends else []
        for step in self._steps:
            step()
        return self._outputs() if lends else shortcuts.copies(self._outputs())

    def _operation(self, step: Operation) -> Callable[[], Any]:
        function, allocated = attrgetter(step.name)(torch), step.results
        args, kwargs = self._reader(step.args), self._reader(step.kwargs)
        if not allocated and self._stays(step):
            return partial(function, *args(), **kwargs())
        tensors, addresses = self._tensors, self._addresses

        def call() -> None:
            results = function(*args(), **kwargs())
            for position, buffer in allocated:
                tensor = results if type(results) is Tensor else results[position]
                tensors[buffer], addresses[buffer] = tensor, tensor.untyped_storage().data_ptr()

        return call

    def _stays(self, value: Any) -> bool:
        return all(self._tensors[buffer] is not None for buffer in buffers_in(value))

    def _reader(self, value: Any) -> Callable[[], Any]:
        """A function that gives `value`, with tensors in place of its views."""
        read: Callable[[], Any]
        if not any(buffers_in(value)):
            return lambda: value
        if isinstance(value, View):
            read = partial(_tensor_at, value, self._tensors, self._addresses, [None])
        elif isinstance(value, dict):
            items = self._reader(list(value.values()))
            read = lambda: dict(zip(value, items(), strict=True))  # noqa: E731
        else:
            parts = list(map(self._reader, value))
            read = lambda: [part() for part in parts]  # noqa: E731
        return repeat(read()).__next__ if self._stays(value) else read


def _tensor_at(view: View, tensors: list[Tensor], addresses: Any, last: list[Any]) -> Tensor:
    """The `last` one serves again if it lies there too, as the view of a weight does."""
    address = addresses[view.buffer] + view.offset
    if last[0] is None or last[0].data_ptr() != address:
        storage = tensors[view.buffer].untyped_storage()
        start = (address - storage.data_ptr()) // view.dtype.itemsize
        last[0] = torch.empty(0, dtype=view.dtype).set_(storage, start, view.shape, view.stride)
    return last[0]
