"""Named arrays in an .npz or HDF5 file. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from refrl.base.errors import InputError, import_extra
from refrl.base.files import raise_unless_damage
from refrl.datasets.columns import Header

METADATA_CACHE_BYTES = 2**20
DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the many ways in which libraries report a damaged file into one."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"There is no permission to read {path}.") from error
    except DAMAGE as error:
        raise_unless_damage(error, path)
        raise InputError(
            f"{path.name} cannot be read; it may be truncated or damaged ({error})."
        ) from error


def open_hdf5(path: Path) -> Any:
    h5py = import_extra("h5py", "datasets", "Reading an HDF5 file")
    file = h5py.File(path, "r", locking=False)  # network file systems often have no locks
    # Left alone, this cache grows by some 50 kB for each episode of a Minari dataset.
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.initial_size = cache.max_size = METADATA_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def hdf5_headers(group: Any, keys: Collection[str], prefix: str = "") -> dict[str, Header]:
    headers: dict[str, Header] = {}
    for key in keys:
        item = group.get(key)
        if hasattr(item, "shape"):
            headers[prefix + key] = (item.shape or (), item.dtype)
        elif hasattr(item, "keys"):
            headers |= hdf5_headers(item, list(item), f"{prefix}{key}/")
    return headers


class Archive:
    """The arrays of a file. One in a group is named `group/array`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_npz = path.suffix.lower() == ".npz"
        self.headers: dict[str, Header] = {}
        with reading(path):
            if self._is_npz:
                self._list_npz()
            else:
                with open_hdf5(path) as file:
                    self.headers = hdf5_headers(file, list(file))

    def _list_npz(self) -> None:
        with zipfile.ZipFile(self.path) as file:
            for name in (name for name in file.namelist() if name.endswith(".npy")):
                with file.open(name) as member:
                    if np.lib.format.read_magic(member) == (1, 0):
                        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                    else:
                        shape, _, dtype = np.lib.format.read_array_header_2_0(member)
                self.headers[name[:-4]] = (shape, dtype)

    def flags(self, names: list[str]) -> set[str]:
        """Those of the arrays that hold one 0 or 1 for each row."""
        single = [name for name in names if math.prod(self.headers[name][0][1:]) == 1]
        numeric = [name for name in single if self.headers[name][1].kind in "biuf"]
        return {name for name in numeric if np.isin(self.read(name), (0, 1)).all()}

    def read(self, key: str) -> np.ndarray:
        with reading(self.path):
            if self._is_npz:
                with np.load(self.path, allow_pickle=False) as file:
                    return file[key]
            with open_hdf5(self.path) as file:
                return file[key][()]
