"""A snapshot of the Python state that a function can reach, to notice and to undo changes."""

import functools
import gc
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import torch
from omegaconf import Container, Node
from torch._C._dynamo.guards import dict_version

from refrl.accelerate.capture.layout import same_kind_as
from refrl.accelerate.native.shortcuts import shortcuts

TORCH_FAMILY = {"torch", "torchrl", "tensordict"}
LIBRARIES = {*TORCH_FAMILY, "numpy", "omegaconf", "hydra", "gymnasium", *sys.stdlib_module_names}
OPAQUE = ("logging", "threading", "tqdm", "wandb", "refrl.accelerate")
MAX_ARRAY_BYTES = 1 << 16  # larger NumPy arrays are watched by identity only
ABSENT = object()
# A module fills these but never rebinds them, and only some bear on what it computes.
MODULE_INTERNALS = {key for key in vars(torch.nn.Module()) if key.startswith("_")}
MODULE_PARTS = ("_modules", "_parameters", "_buffers")
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
IRRELEVANT = MODULE_INTERNALS - {*MODULE_PARTS, *HOOKS}
# What these hold never changes: functions, or the dict behind a proxy.
HOLDERS = property, staticmethod, classmethod, types.MappingProxyType
IN_ORDER = list, set, deque, OrderedDict  # `move_to_end` leaves the version as it was
Read = Callable[[], Any]
Write = Callable[[Any], Any]


class Place(NamedTuple):
    name: str
    lazy: bool  # inside a torch object, which may create state or fill a cache on first use


class Value(NamedTuple):
    """State that is no container: how to read it, how to write it, and what it was."""

    place: Place
    read: Read
    write: Write
    was: Any


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if hasattr(container, "items") else enumerate(container))


def _dict_behind(mapping: Any) -> dict[Any, Any]:
    """`vars` shows a class's attributes only through a proxy."""
    return mapping if isinstance(mapping, dict) else gc.get_referents(mapping)[0]


def _numpy_global_state() -> tuple[Any, ...]:
    name, keys, *rest = np.random.get_state()
    return (name, tuple(keys), *rest)


class Watch:
    """Given a graph's `state`, it skips torch's layers and moments that the graph never uses."""

    def __init__(
        self, function: Callable[..., Any], state: list[torch.Tensor] | None = None
    ) -> None:
        self._used = None if state is None else {tensor.data_ptr() for tensor in state}
        self.tensors: list[torch.Tensor] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self._containers: list[tuple[Place, Any, list[tuple[Any, Any]]]] = []
        self._entries: list[tuple[Place, dict[str, Any], str, Any]] = []
        self._values: list[Value] = []  # compared before every call
        self._traced_values: list[Value] = []  # matter only if the function itself changes them
        self._moments: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._pending: deque[tuple[Any, Place]] = deque([(function, Place("", False))])
        while self._pending:  # breadth first, so that everything gets its shortest name
            self._visit(*self._pending.popleft())
        self._note(Place("Python's `random`", False), random.getstate, random.setstate)
        self._note(Place("`np.random`", False), _numpy_global_state, np.random.set_state)

        # The check before every call runs in C, over flat lists.
        containers = [container for _, container, _ in self._containers]
        self._empty = [each for each in containers if not each]
        self._sequences = [each for each in containers if each and isinstance(each, IN_ORDER)]
        self._sizes, self._items = list(map(len, self._sequences)), list(chain(*self._sequences))
        mappings = [each for each in containers if each and hasattr(each, "items")]
        mappings += [mapping for _, mapping, _, _ in self._entries]
        self._dicts = list({id(each): each for each in map(_dict_behind, mappings)}.values())
        self._versions = list(map(dict_version, self._dicts))
        # `weight.data = ...` may bring other strides, and a graph reads memory by the old ones.
        self._has_same_layouts = functools.partial(same_kind_as(self.tensors), *self.tensors)
        dicts = self._dicts + [each for each in self._empty if isinstance(each, dict)]
        others = self._sequences + [each for each in self._empty if not isinstance(each, dict)]
        self._described: tuple[Any, Any, Any] = dicts, others, self.tensors
        self._description = b""  # of those, when they last passed the check

    def has_moments_of(self, other: "Watch") -> bool:
        """Whether both saw the same optimisers, with the very same tensors for their state."""
        return list(map(id, self._moments)) == list(map(id, other._moments))

    def is_current(self) -> bool:
        if (description := shortcuts.describe_state(*self._described)) != self._description:
            if not self._has_same_objects():
                return False
            self._description = description or b""
        return not self._values or all(value.read() == value.was for value in self._values)

    def _has_same_objects(self) -> bool:
        # Any write to a dict gives it a new version, so only then are the entries compared.
        if (versions := list(map(dict_version, self._dicts))) != self._versions:
            if not self._has_same_entries():
                return False
            self._versions = versions
        return (
            not any(self._empty)
            and list(map(len, self._sequences)) == self._sizes
            and all(map(is_, chain(*self._sequences), self._items))
            and self._has_same_layouts()
        )

    def _has_same_entries(self) -> bool:
        for _, container, items in self._containers:
            if hasattr(container, "items") and not (
                len(container) == len(items)
                and all(map(is_, chain(*container.items()), chain(*items)))
            ):
                return False
        return all(mapping.get(key, ABSENT) is was for _, mapping, key, was in self._entries)

    def add_condition(self, name: str, holds: Callable[[], bool]) -> None:
        self._note(Place(name, False), holds, lambda _: None, always=True)

    def changes(self, *, undo: bool = False, by_function: bool = True) -> list[Place]:
        """What differs from the snapshot; with `undo`, put it back."""
        found = []
        for place, container, items in self._containers:
            before, now = dict(items), dict(_items(container))
            keys = [k for k in before | now if before.get(k, ABSENT) is not now.get(k, ABSENT)]
            found += [self._inside(place, container, key) for key in keys]
            if undo and keys:
                self._refill(container, before)
        for place, mapping, key, was in self._entries:
            if mapping.get(key) is not was:
                found.append(place)
                if undo:
                    mapping[key] = was
        for value in self._values + (self._traced_values if by_function else []):
            if value.read() != value.was:
                found.append(value.place)
                if undo:
                    value.write(value.was)
        if not (by_function or self._has_same_layouts()):
            found.append(Place("a tensor's shape, strides, dtype or requires_grad", False))
        return found

    def _refill(self, container: Any, items: dict[Any, Any]) -> None:
        if isinstance(container, types.MappingProxyType):
            owner = next(
                c for c in self._seen.values() if isinstance(c, type) and vars(c) == container
            )
            for key, value in items.items():
                if container.get(key) is not value:
                    setattr(owner, key, value)
            return
        container.clear()
        if isinstance(container, dict):
            container.update(items)
        else:
            (container.update if isinstance(container, set) else container.extend)(items.values())

    @staticmethod
    def _inside(place: Place, container: Any, key: Any) -> Place:
        if place.name.endswith("."):  # an object's attributes; a module's children read the same
            hidden = key in MODULE_PARTS
            return Place(place.name + ("" if hidden else key), place.lazy)
        label = repr(key) if isinstance(key, str | int) else "..."
        return Place(f"{place.name}[{label}]", place.lazy)

    def _note(self, place: Place, read: Read, write: Write, always: bool = False) -> None:
        (self._values if always else self._traced_values).append(Value(place, read, write, read()))

    def _add_container(self, container: Any, place: Place) -> None:
        items = _items(container)
        self._containers.append((place, container, items))
        self._pending += [
            (value, self._inside(place, container, key))
            for key, value in items
            if key not in IRRELEVANT
        ]

    def _add_entry(self, mapping: dict[str, Any], key: str, place: Place) -> None:
        self._entries.append((place, mapping, key, mapping[key]))
        self._pending.append((mapping[key], place))

    def _visit(self, thing: Any, place: Place) -> None:
        if id(thing) in self._seen or isinstance(thing, str | int | float | types.ModuleType):
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, torch.Tensor):
            self._visit_tensor(thing, Place(place.name, False))
        elif isinstance(thing, dict | list | set | deque):
            self._add_container(thing, place)
            if _package(type(thing)) not in LIBRARIES:
                self._visit_object(thing, place)
        elif isinstance(thing, tuple):
            self._pending += [(item, place) for item in thing]
        elif isinstance(thing, HOLDERS):
            self._pending += [(item, place) for item in gc.get_referents(thing)]
        elif isinstance(thing, types.MethodType | types.FunctionType | functools.partial):
            self._visit_function(thing, place)
        elif isinstance(thing, Container):  # a config: its values, not its caches or its parent
            self._pending.append((vars(thing)["_content"], place))
        elif isinstance(thing, Node):
            self._add_entry(vars(thing), "_val", place)
            if thing._is_interpolation():
                self._pending.append((thing._get_root(), Place("cfg", False)))
        elif isinstance(thing, type):
            for base in thing.__mro__:
                if _package(base) not in LIBRARIES:
                    self._seen[id(base)] = base
                    self._add_container(vars(base), Place(f"{base.__name__}.", False))
        elif not self._visit_numbers(thing, Place(place.name, False)):
            self._visit_object(thing, place)

    def _visit_object(self, thing: Any, place: Place) -> None:
        kind = type(thing)
        if str(kind.__module__).startswith(OPAQUE) or not hasattr(thing, "__dict__"):
            return
        if isinstance(thing, torch.optim.Optimizer):
            self.optimizers.append(thing)
            moments = [moment for state in thing.state.values() for moment in state.values()]
            self._moments += [thing, thing.state, *moments]
            if self._are_unused(moments):
                self._seen[id(thing.state)] = thing.state
        is_layer = isinstance(thing, torch.nn.Module) and _package(kind) in TORCH_FAMILY
        if is_layer and self._are_unused(list(thing.parameters())):
            return
        lazy = _package(kind) in TORCH_FAMILY or isinstance(thing, torch.optim.Optimizer)
        self._add_container(vars(thing), Place(f"{place.name or 'self'}.", lazy))
        self._pending.append((kind, place))

    def _are_unused(self, tensors: list[Any]) -> bool:
        if self._used is None or not tensors:
            return False
        return all(isinstance(t, torch.Tensor) and t.data_ptr() not in self._used for t in tensors)

    def _visit_tensor(self, tensor: torch.Tensor, place: Place) -> None:
        self.tensors.append(tensor)
        for name in vars(tensor).keys() - {"sent_from"}:  # that one is a cache
            self._add_entry(vars(tensor), name, Place(f"{place.name}.{name}", False))
        data = tensor.data
        self._note(place, tensor.data_ptr, lambda _: setattr(tensor, "data", data))
        self._note(place, lambda: tensor.requires_grad, tensor.requires_grad_)

    def _visit_numbers(self, thing: Any, place: Place) -> bool:
        """NumPy arrays and random generators keep their state in C."""
        if isinstance(thing, np.ndarray):
            if thing.nbytes <= MAX_ARRAY_BYTES and thing.flags.writeable:
                copy = thing.copy()
                self._note(place, thing.tobytes, lambda _: np.copyto(thing, copy), always=True)
        elif isinstance(thing, np.random.Generator):
            bits, state = thing.bit_generator, thing.bit_generator.state
            self._note(place, lambda: str(bits.state), lambda _: setattr(bits, "state", state))
        elif isinstance(thing, np.random.RandomState):
            legacy = thing.get_state()
            self._note(place, lambda: str(thing.get_state()), lambda _: thing.set_state(legacy))
        elif isinstance(thing, random.Random):
            self._note(place, thing.getstate, thing.setstate)
        elif isinstance(thing, torch.Generator):
            saved = thing.get_state()
            self._note(place, lambda: thing.get_state().tolist(), lambda _: thing.set_state(saved))
        else:
            return False
        return True

    def _visit_function(self, function: Any, place: Place) -> None:
        if isinstance(function, functools.partial):
            self._pending.append(((function.func, function.args, function.keywords), place))
            return
        if isinstance(function, types.MethodType):
            self._pending += [(function.__self__, Place(place.name or "self", False))]
            self._pending += [(function.__func__, place)]
            return
        self._pending.append((getattr(function, "__wrapped__", None), place))
        scope = function.__globals__
        if str(scope.get("__name__")).partition(".")[0] in LIBRARIES:
            return
        self._pending.append(((function.__defaults__, function.__kwdefaults__), place))
        for name in vars(function):
            self._add_entry(vars(function), name, Place(f"{function.__name__}.{name}", False))
        for name in dict.fromkeys(_names_in(function.__code__)):
            if name in scope and not name.startswith("__"):
                self._add_entry(scope, name, Place(name, False))
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name != "__class__" and cell != types.CellType():
                self._visit_cell(cell, Place(name, False))

    def _visit_cell(self, cell: Any, place: Place) -> None:
        held = cell.cell_contents
        write = functools.partial(setattr, cell, "cell_contents")
        self._note(place, lambda: id(cell.cell_contents), lambda _: write(held), always=True)
        self._pending.append((held, place))
