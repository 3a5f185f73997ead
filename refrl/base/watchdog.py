"""Notices a `step`, `reset` or `close` that does not return, from a thread and at no cost."""

import contextlib
import gc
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

from refrl.base.errors import Interrupted, say
from refrl.base.signals import StopSignals
from refrl.base.world import world

REPORT_SECONDS = 60.0
GRACE_SECONDS = 10.0  # for the call to return after a signal; and again, for Python to notice it
POLL_SECONDS = 1.0
POLLS_TO_NOTICE = 3
GiveUp = Callable[[str], None] | None


def _call_in_progress() -> tuple[FrameType | None, str]:
    """The outermost such call, and the line that is running."""
    # In Python 3.11, a collection here lets the main thread run on, and free the frame being read.
    collects = gc.isenabled()
    gc.disable()
    stack = list(traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]))
    if collects:
        gc.enable()
    calls = [frame for frame, _ in stack if frame.f_code.co_name in ("step", "reset", "close")]
    return calls[-1] if calls else None, f"{stack[0][0].f_code.co_filename}:{stack[0][1]}"


def _watch(wakeups: socket.socket, signals: StopSignals, give_up: GiveUp) -> None:
    watched, since, told, asked, asked_at, pressed = None, 0.0, False, 0, 0.0, False
    failed_for = 0
    while True:
        # Python runs no handler while the main thread is in C, but it does write here.
        if select.select([wakeups], [], [], POLL_SECONDS)[0]:
            if not (numbers := wakeups.recv(64)):
                return
            if not asked:
                asked, asked_at = next(filter(signals.stops, numbers), 0), time.monotonic()
        now, (call, place) = time.monotonic(), _call_in_progress()
        # Another process has failed, and this one is too busy to notice.
        failed_for = failed_for + 1 if not world.is_ending and world.has_cause() else 0
        if failed_for == POLLS_TO_NOTICE:
            _interrupt(signals, signal.SIGINT)
        if give_up and failed_for * POLL_SECONDS > GRACE_SECONDS:
            _exit(give_up, str(world.first_cause(Interrupted())))
        if call is None or call is not watched:
            watched, since, told, pressed = call, now, False, False
            continue
        message = f"{call.f_code.co_name}() has not returned for {now - since:.0f} s, at {place}"
        waited = now - max(since, asked_at) if asked else 0
        if not told and (now - since > REPORT_SECONDS or waited > GRACE_SECONDS):
            remedy = "A signal ends the run; its last checkpoint stands."
            say(f"Warning: {message}. {remedy}", in_any_process=True)
            told = True
        if give_up and waited > 2 * GRACE_SECONDS:
            _exit(give_up, message)
        if waited > GRACE_SECONDS and not pressed:
            pressed = True
            _interrupt(signals, asked)


def _interrupt(signals: StopSignals, number: int) -> None:
    if sys.platform != "win32":
        signals.at_once = True
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def _exit(give_up: Callable[[str], None], cause: str) -> None:
    with contextlib.suppress(OSError):
        give_up(cause)
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(130)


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
