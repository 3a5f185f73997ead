"""The processes of one run under torchrun: how they meet, exchange values and end together."""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from refrl.base import errors
from refrl.base.errors import Diverged, InputError, Interrupted, RunError
from refrl.base.seeds import derive_seed

if TYPE_CHECKING:
    from torch import Tensor, device

Value = TypeVar("Value")
POLL, LAST_WORDS = timedelta(seconds=0.5), timedelta(seconds=20)
PATIENCE = timedelta(days=7)  # the others wait while the first evaluates, or makes a dataset
_LAUNCHES = itertools.count()  # a program may train several runs in turn
KINDS = (Interrupted, Diverged, InputError, RunError)
GONE = "Another process has ended without a word. It may have been killed, or run out of memory."
APART = (
    "The processes have made different numbers of updates. A loop or a branch around an update "
    "must not depend on one process's data, as stopping early on a minibatch's KL does."
)


class World:
    """Alone, a process is the first of one, and every exchange gives back what it was given."""

    def __init__(self) -> None:
        self.rank, self.size, self.leads = 0, 1, True
        self.exchanges = 0
        self._neighbours: Any = None
        self.is_ending = self.has_lost_one = self._has_told = False

    def own(self, seed: int) -> int:
        """The seed of this process's environments, replay and noise."""
        return derive_seed(seed, "process", self.rank) if self.rank else seed

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        if int(os.getenv("WORLD_SIZE", 1)) == 1 or not {"RANK", "MASTER_ADDR"} <= {*os.environ}:
            yield
            return
        import torch.distributed as dist

        is_local = os.getenv("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]
        if sys.platform == "linux" and is_local:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        store, rank, size = next(dist.rendezvous("env://"))
        # torchrun's store outlives a restart, with all that the last attempt left in it.
        self._lasting = dist.PrefixStore(f"refrl/{next(_LAUNCHES)}", store)
        self._store = dist.PrefixStore(str(self._lasting.add(f"joins/{rank}", 1)), self._lasting)
        if is_ours := not dist.is_initialized():
            dist.init_process_group("gloo", store=self._store, rank=rank, world_size=size)
        # Updates have a group of their own, so that one can never be mistaken for anything else.
        self._dist: Any = dist
        self._groups = {kind: self._group("gloo") for kind in ("control", "cpu")}
        self.rank, self.size, self.leads, errors.is_quiet = rank, size, not rank, bool(rank)
        try:
            if sys.platform == "linux" and is_local:
                from refrl.base.neighbours import Neighbours

                self._neighbours = Neighbours(rank, size, self.gather)
            yield
        except (Exception, Interrupted) as error:
            raise self.first_cause(error)  # noqa: B904
        finally:
            self._leave(is_ours)

    def _group(self, backend: str) -> Any:
        return self._dist.new_group(backend=backend, timeout=PATIENCE)

    def _leave(self, is_ours: bool) -> None:
        """torchrun ends all processes once one has failed, so the first gets time to say why."""
        with contextlib.suppress(RuntimeError):
            if self.leads:
                self._store.set("left", "")
            elif not self.has_lost_one:
                self._store.wait(["left"], LAST_WORDS)
        if self._neighbours:
            self._neighbours.close()
        for group in self._groups.values():
            if self.is_ending:
                group.abort()  # an exchange may still be waiting
            self._dist.destroy_process_group(group)
        if is_ours:
            self._dist.destroy_process_group()
        errors.is_quiet = False
        vars(self).clear()
        World.__init__(self)

    def use(self, device: "device") -> None:
        if self.size > 1 and device.type == "cuda":
            self._groups["cuda"] = self._group("nccl")

    def remembered(self, name: str, value: str) -> str:
        """The first process's value; after a restart, the one that it had before."""
        if self.size > 1 and self.leads:
            value = self._lasting.compare_set(name, "", value).decode()
        return self.share(value)

    def sum_(self, tensor: "Tensor", *, is_update: bool = False) -> "Tensor":
        """Every process gets the same bits."""
        if self._neighbours and self._neighbours.takes(tensor):
            self.exchanges += 1
            try:
                if self._neighbours.sum_(tensor, is_update, lambda: self._check("neighbours")):
                    return tensor
            except ConnectionError as error:
                self.has_lost_one = True
                raise RunError(GONE) from error
            raise RunError(APART)
        kind = "cuda" if tensor.is_cuda else "cpu" if is_update else "control"
        self._wait(self._dist.all_reduce(tensor, group=self._groups[kind], async_op=True), kind)
        return tensor

    def broadcast_(self, tensor: "Tensor") -> None:
        kind, whole = "cuda" if tensor.is_cuda else "control", tensor.detach().contiguous()
        self._wait(self._dist.broadcast(whole, 0, self._groups[kind], async_op=True), kind)
        tensor.detach().copy_(whole)

    def gather(self, value: Value) -> list[Value]:
        """Every process's plain data, by rank."""
        values = [value] * self.size
        if self.size > 1:
            self._wait(self._dist.barrier(self._groups["control"], async_op=True), "control")
            self._dist.all_gather_object(values, value, self._groups["control"])
        return values

    def share(self, value: Value) -> Value:
        """The first process's."""
        return self.gather(value if self.leads else None)[0]  # type: ignore[return-value]

    def _wait(self, work: Any, kind: str) -> None:
        self.exchanges += 1
        if kind == "cuda":  # only the stream waits
            work.wait()
            return
        while True:
            was_over = work.is_completed()
            try:
                work.wait(POLL)
                return
            except RuntimeError as error:
                if was_over:
                    self.has_lost_one = True
                    raise RunError(GONE) from error
            self._check(kind)

    def _check(self, kind: str) -> None:
        """End a wait for an exchange that will never come."""
        if self.has_cause():
            raise RunError(GONE)
        if self._store.compare_set(f"waits/{self.exchanges}", "", kind).decode() != kind:
            raise RunError(APART)

    def has_cause(self) -> bool:
        """Whether some process has said why the run ends, or the launcher has gone."""
        try:
            return self.size > 1 and self._store.check(["cause"])
        except RuntimeError:
            return True

    def first_cause(self, error: BaseException) -> BaseException:
        """Tell the others why this process ends, unless one of them was earlier."""
        if self.size == 1 or self._has_told:
            return error
        self.is_ending = self._has_told = True
        told = RunError(GONE) if self.has_lost_one else error
        kind = next((i for i, each in enumerate(KINDS) if isinstance(told, each)), None)
        message = f"{type(told).__name__}: {told}" if kind is None else str(told)
        ours: list[Any] = [self.rank, -1 if kind is None else kind, message]
        first = ours
        with contextlib.suppress(RuntimeError):
            first = json.loads(self._store.compare_set("cause", "", json.dumps(ours)))
        rank, number, message = first
        return told if first[1:] == ours[1:] else KINDS[number](f"process {rank}: {message}")


world = World()
