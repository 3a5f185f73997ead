"""What a sweep needs beyond Hydra's launchers: stopping all its jobs without losing one."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

import psutil

from refrl.base.errors import Interrupted, say
from refrl.base.signals import REQUEUE, heeded

SAVING_SECONDS = 60


def _running_jobs() -> list[psutil.Process]:
    """The child processes that hold a run folder's lock."""
    jobs = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(os.path.basename(file.path) == ".lock" for file in child.open_files()):
                jobs.append(child)
    return jobs


def _stop_jobs(number: int, frame: FrameType | None) -> None:
    """A launcher kills its workers as soon as it is interrupted, so first let them save."""
    signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
    deadline = time.monotonic() + SAVING_SECONDS
    while (jobs := _running_jobs()) and time.monotonic() < deadline:
        for job in jobs:
            with contextlib.suppress(psutil.Error):
                if os.name == "posix":  # on Windows, Ctrl-C has reached them and this would kill
                    job.terminate()
        time.sleep(0.2)
    raise Interrupted


@contextlib.contextmanager
def sweeping(on_slurm: bool) -> Iterator[None]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = set(heeded()) - {REQUEUE} if in_main_thread else set()
    previous = {number: signal.signal(number, _stop_jobs) for number in numbers}
    try:
        yield
    except Interrupted:
        if on_slurm:
            say("The jobs that Slurm has accepted go on. `scancel` saves and stops them.")
        say("To continue the sweep, repeat its command with hydra.sweep.dir set to its folder.")
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
