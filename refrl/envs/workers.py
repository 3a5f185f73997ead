"""Simulators spread over worker processes. The results equal those of one process."""

import atexit
import contextlib
import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from refrl.base.errors import InputError, RunError
from refrl.base.seeds import derive_seed
from refrl.base.signals import STOPPING
from refrl.envs.interface import Settings, Step
from refrl.envs.simulator import InProcess


def _serve(pipe: Connection, settings: Settings, seed: int, indices: range) -> None:
    # Terminals and schedulers signal the whole group; the parent still needs us to checkpoint.
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
    random.seed(derive_seed(seed, "worker", indices.start))
    np.random.seed(derive_seed(seed, "worker", indices.start))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    try:
        with contextlib.closing(InProcess(settings, seed, indices)) as simulators:
            pipe.send(simulators.spaces)
            while request := _next_request(pipe):
                pipe.send(getattr(simulators, request[0])(*request[1:]))
    except Exception as error:
        report = f"An environment failed in worker {os.getpid()}:\n{traceback.format_exc()}"
        with contextlib.suppress(OSError):
            pipe.send(error if isinstance(error, InputError) else RunError(report))


def _next_request(pipe: Connection) -> tuple[Any, ...]:
    try:
        return pipe.recv()
    except (EOFError, OSError):  # the parent has closed the pipe, or is gone
        return ()


class InWorkers:
    def __init__(self, settings: Settings, seed: int) -> None:
        count = settings["num_envs"]
        workers = min(settings["workers"], count)
        self._shares = [
            slice(count * i // workers, count * (i + 1) // workers) for i in range(workers)
        ]
        context = multiprocessing.get_context("spawn")
        self._pipes, self._processes = [], []
        for share in self._shares:
            ours, theirs = context.Pipe()
            arguments = (theirs, settings, seed, range(count)[share])
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()  # so that a worker's death reads as the end of its pipe
            self._pipes.append(ours)
            self._processes.append(process)
        atexit.register(self.close)  # multiprocessing would wait forever: they ignore its SIGTERM
        self.spaces = self._receive()[0]

    def _receive(self, workers: int | None = None) -> list[Any]:
        replies = []
        for pipe, process in zip(self._pipes[:workers], self._processes, strict=False):
            try:
                while not pipe.poll(1.0):  # a worker's own child may hold the pipe open
                    if not process.is_alive():
                        raise EOFError
                replies.append(pipe.recv())
            except (EOFError, OSError):
                process.join(1.0)
                raise RunError(
                    f"An environment worker died (exit code {process.exitcode}). Its own error, if "
                    "it had one, is above."
                ) from None
            if isinstance(replies[-1], Exception):
                raise replies[-1]
        return replies

    def _call(self, method: str, *per_env: Any) -> list[Any]:
        for pipe, share in zip(self._pipes, self._shares, strict=True):
            with contextlib.suppress(OSError):  # `_receive` reports a dead worker
                pipe.send((method, *(values[share] for values in per_env)))
        return [result for reply in self._receive() for result in reply]

    def reset(self) -> Sequence[np.ndarray]:
        return self._call("reset")

    def step(self, actions: np.ndarray) -> Sequence[Step]:
        return self._call("step", actions)

    def state_dict(self) -> list[dict[str, Any]]:
        return self._call("state_dict")

    def restore(self, state: list[dict[str, Any]]) -> Sequence[tuple[np.ndarray, bool]]:
        return self._call("restore", state)

    def call(self, method: str, calls: Sequence[tuple[Any, ...]]) -> list[Any] | None:
        with contextlib.suppress(OSError):
            self._pipes[0].send(("call", method, calls))
        return self._receive(1)[0]

    def close(self) -> None:
        atexit.unregister(self.close)
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + 3.0
        try:
            for process in self._processes:
                process.join(max(0, deadline - time.monotonic()))
        finally:  # also if a signal cuts the wait short
            for process in self._processes:
                process.kill()
