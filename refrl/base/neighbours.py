"""Sums small tensors between the processes of one Linux machine, in the calling thread.

gloo hands each exchange to threads of its own. While every core trains, waking them can take
milliseconds, which is many times a small network's update.
"""

import contextlib
import os
import select
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

assert sys.platform == "linux"

LIMIT = 2**22  # bytes that a process sends. Each sends to all, so beyond this gloo's ring is less
SPIN, POLL = 0.005, 0.5  # seconds before a wait sleeps, and between its looks at the run


class Neighbours:
    def __init__(self, rank: int, size: int, gather: Callable[[Any], list[Any]]) -> None:
        self._rank, self._size = rank, size
        self._lines = {other: socket.socket(socket.AF_UNIX) for other in range(rank)}
        with socket.socket(socket.AF_UNIX) as door:
            door.bind("")  # Linux picks a name, which is no file
            door.listen(size)
            doors = gather(door.getsockname())
            for other, line in self._lines.items():
                line.connect(doors[other])
                line.sendall(rank.to_bytes(4, "big"))
            gather(None)  # all have called, so nothing below waits
            for _ in range(rank + 1, size):
                line = door.accept()[0]
                self._lines[int.from_bytes(line.recv(4), "big")] = line
        for line in self._lines.values():
            line.setblocking(False)

    def takes(self, tensor: Tensor) -> bool:
        return tensor.is_cpu and 0 < tensor.nbytes * len(self._lines) <= LIMIT

    def sum_(self, tensor: Tensor, is_update: bool, check: Callable[[], None]) -> bool:
        """False if another process was making some other exchange. `check` may end a long wait."""
        label = (2 * tensor.nbytes + is_update).to_bytes(16, "big")
        ours = bytearray(label) + tensor.reshape(-1).view(torch.uint8).numpy().data
        parts = [ours if i == self._rank else bytearray(len(ours)) for i in range(self._size)]
        self._swap(parts, check)
        if not all(part.startswith(label) for part in parts):
            return False
        total, *rest = (torch.frombuffer(p, dtype=tensor.dtype, offset=len(label)) for p in parts)
        for values in rest:  # in the order of the ranks, so that all round alike
            total += values
        tensor.copy_(total.view(tensor.shape))
        return True

    def _swap(self, parts: list[bytearray], check: Callable[[], None]) -> None:
        unsent = {line: memoryview(parts[self._rank]) for line in self._lines.values()}
        unread = {line: memoryview(parts[other]) for other, line in self._lines.items()}
        sleeps_at = time.monotonic() + SPIN
        while True:
            for line in self._lines.values():
                with contextlib.suppress(BlockingIOError):
                    if unsent[line]:
                        unsent[line] = unsent[line][line.send(unsent[line]) :]
                with contextlib.suppress(BlockingIOError):
                    if unread[line]:
                        if not (count := line.recv_into(unread[line])):
                            raise ConnectionResetError
                        unread[line] = unread[line][count:]
            if not (busy := [line for line in unread if unread[line] or unsent[line]]):
                return
            if time.monotonic() < sleeps_at:
                os.sched_yield()
                continue
            events = select.poll()
            for line in busy:
                reads, writes = bool(unread[line]), bool(unsent[line])
                events.register(line, select.POLLIN * reads | select.POLLOUT * writes)
            if not events.poll(1000 * POLL):
                check()

    def close(self) -> None:
        for line in self._lines.values():
            line.close()
