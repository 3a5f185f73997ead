"""The ways a run ends early, and the messages that go with them."""

import contextlib
import difflib
import importlib
import shlex
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import ModuleType

is_quiet = False  # in all of a run's processes but the first


class InputError(Exception):
    """The user asked for something that cannot work. Shown without a traceback; exit status 2."""


class RunError(Exception):
    """The run cannot go on, for a cause that the message explains in full."""


class Diverged(RunError):
    """An observation, reward, action, loss or weight is not finite."""


class Interrupted(BaseException):
    """A signal asked the run to stop. Not an `Exception`, so that no library swallows it."""


class Finished(BaseException):
    """An evaluation has reached `eval.stop_at`, so the script's loop is left."""


def say(message: str, *, in_any_process: bool = False) -> None:
    """Print a notice on standard error without tearing a progress bar."""
    from tqdm import tqdm

    if is_quiet and not in_any_process:
        return
    # A terminal that has hung up must not keep a run from saving.
    with contextlib.suppress(OSError):
        tqdm.write(message, file=sys.stderr)


def shell(*words: str) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


@contextlib.contextmanager
def no_exit() -> Iterator[None]:
    """An environment's `sys.exit(0)` would pass for success, and end a whole sweep."""
    try:
        yield
    except SystemExit as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if frame.name != "exit"][-1]  # wandb wraps it
        raise RunError(
            f"{place.filename}:{place.lineno} called exit({error.code!r}) before the work was done."
        ) from error


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the closest known name; or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[matches[0]]}?" if matches else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # pip keeps the refrl that is installed, editable or not, and adds what the extra needs.
        remedy = f'pip install "refrl[{extra}]"'
        raise InputError(f"{purpose} needs the {extra} extra. Run: {remedy}") from error
