"""Notices a `step`, `reset` or `close` that does not return, from a thread and at no cost."""

import contextlib
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from refrl.base.errors import say
from refrl.base.signals import StopSignals

REPORT_SECONDS = 60.0
GRACE_SECONDS = 10.0  # for the call to return after a signal; and again, for Python to notice it
POLL_SECONDS = 1.0
GiveUp = Callable[[str], None] | None


def _call_in_progress() -> tuple[FrameType | None, str]:
    """The outermost such call, and the line that is running."""
    stack = list(traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]))
    calls = [frame for frame, _ in stack if frame.f_code.co_name in ("step", "reset", "close")]
    return calls[-1] if calls else None, f"{stack[0][0].f_code.co_filename}:{stack[0][1]}"


def _watch(wakeups: socket.socket, signals: StopSignals, give_up: GiveUp) -> None:
    watched, since, told, asked, asked_at, pressed = None, 0.0, False, 0, 0.0, False
    while True:
        # Python runs no handler while the main thread is in C, but it does write here.
        if select.select([wakeups], [], [], POLL_SECONDS)[0]:
            if not (numbers := wakeups.recv(64)):
                return
            if not asked:
                asked, asked_at = next(filter(signals.stops, numbers), 0), time.monotonic()
        now, (call, place) = time.monotonic(), _call_in_progress()
        if call is None or call is not watched:
            watched, since, told, pressed = call, now, False, False
            continue
        message = f"{call.f_code.co_name}() has not returned for {now - since:.0f} s, at {place}"
        waited = now - max(since, asked_at) if asked else 0
        if not told and (now - since > REPORT_SECONDS or waited > GRACE_SECONDS):
            say(f"Warning: {message}. A signal ends the run; its last checkpoint stands.")
            told = True
        if give_up and waited > 2 * GRACE_SECONDS:
            with contextlib.suppress(OSError):
                give_up(message)
            for worker in multiprocessing.active_children():
                worker.kill()
            os._exit(130)
        if waited > GRACE_SECONDS and not pressed and sys.platform != "win32":
            signals.at_once = pressed = True
            signal.pthread_kill(threading.main_thread().ident or 0, asked)


@contextlib.contextmanager
def watching(signals: StopSignals, give_up: GiveUp) -> Iterator[None]:
    """`give_up(cause)` is called just before the process ends abruptly, which None forbids."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    thread = threading.Thread(target=_watch, args=(reader, signals, give_up), daemon=True)
    thread.start()
    with reader, writer:
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            writer.shutdown(socket.SHUT_WR)  # a forked child may hold it open
            thread.join()
