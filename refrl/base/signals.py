"""Turns Ctrl-C, a hang-up and a scheduler's signals into a request that the run can honour."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from refrl.base.errors import Interrupted

REQUEUE = getattr(signal, "SIGUSR2", None)  # how submitit announces a time-out or a pre-emption
BREAK = getattr(signal, "SIGBREAK", None)  # Windows' Ctrl-Break
HANGUP = getattr(signal, "SIGHUP", None)
STOPPING = [number for number in (signal.SIGINT, signal.SIGTERM, HANGUP, REQUEUE, BREAK) if number]
SAME_PRESS_SECONDS = 1.0  # a launcher passes on a Ctrl-C that its jobs have received as well


def heeded() -> list[int]:
    """`nohup` asks a run to outlive its terminal."""
    return [n for n in STOPPING if n != HANGUP or signal.getsignal(n) != signal.SIG_IGN]


class StopSignals:
    def __init__(self) -> None:
        self.stop: int | None = None  # the signal that asked
        self.save = False
        self._asked_at = 0.0
        self.at_once = False  # whether there is nothing to save, so a signal need not wait
        self._previous: dict[int, Any] = {}
        self._submitit_executor = os.environ.get("SUBMITIT_EXECUTOR")

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in heeded()}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._submitit_executor and REQUEUE and self.stop == REQUEUE:
            signal.raise_signal(REQUEUE)  # the run is saved and unlocked: let submitit requeue it

    def stops(self, number: int) -> bool:
        """After SIGTERM, submitit expects the job to go on until it is requeued or killed."""
        only_saves = number == signal.SIGTERM and self._submitit_executor == "slurm"
        return number in STOPPING and not only_saves

    def ask_to_stop(self) -> None:
        """For a signal that another process has received."""
        if self.stop is None:
            self.stop, self._asked_at = signal.SIGTERM, time.monotonic()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.stops(number):
            self.save = True
            return
        if self.stop is None:
            self.stop, self._asked_at = number, time.monotonic()
        later = time.monotonic() - self._asked_at > SAME_PRESS_SECONDS
        if self.at_once or (number == signal.SIGINT and later):
            self.at_once = False
            raise Interrupted

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For long work that changes no state: a signal ends it at once."""
        if self.stop is not None:
            raise Interrupted
        was, self.at_once = self.at_once, True
        try:
            yield
        finally:
            self.at_once = was
