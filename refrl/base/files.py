"""Writing files so that a crash leaves the old content or the new, and noticing damage."""

import errno
import os
import re
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from refrl.base.errors import RunError

PARTIAL = ".partial"
READER_SECONDS = 30 if sys.platform == "win32" else 0


def despite_readers(change: Callable[[], object]) -> None:
    """Windows refuses to replace or delete a file that a report or a virus scanner has open."""
    deadline = time.monotonic() + READER_SECONDS
    while True:
        try:
            change()
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole, on disk and closed."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        despite_readers(lambda: partial.replace(path))
    finally:
        partial.unlink(missing_ok=True)
    if sys.platform != "win32":  # the rename itself is durable only once the folder is synced
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8"))


def is_out_of_space(error: BaseException | None) -> bool:
    while error:  # torch reports a failed write as another error
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        error = error.__context__
    return False


def is_out_of_memory(error: BaseException | None) -> bool:
    while error:
        told = re.search(r"(can't|cannot|not) allocate|out of memory|bad_alloc", str(error), re.I)
        if isinstance(error, MemoryError) or (isinstance(error, RuntimeError | OSError) and told):
            return True
        error = error.__context__
    return False


def raise_unless_damage(error: BaseException, path: Path) -> None:
    """Damage shows as almost any kind of error, but not as these."""
    if is_out_of_memory(error):
        raise RunError(
            f"Memory ran out while {path} was read. The file is left as it is."
        ) from error
    if getattr(error, "errno", None) in (errno.EACCES, errno.EMFILE, errno.ENFILE):
        raise RunError(f"{path} cannot be opened: {error}") from error


def damage_in(archive: Path) -> str | None:
    """torch writes checksums into its archives, and never verifies them."""
    try:
        with zipfile.ZipFile(archive) as file:
            return (name := file.testzip()) and f"wrong checksum for {name}"
    except Exception as error:
        raise_unless_damage(error, archive)
        return f"{error!r:.100}"


def cache_dir() -> Path:
    """Where compiled code and demo datasets are kept. Anything in it can be made again."""
    if "REFRL_CACHE" in os.environ:
        return Path(os.environ["REFRL_CACHE"]).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "refrl"
