"""Named arrays in an .npz or HDF5 file. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from refrl.base.errors import InputError, import_extra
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
        if key not in group:
            continue
        item = group[key]
        if hasattr(item, "shape"):
            headers[prefix + key] = (item.shape or (), item.dtype)
        else:
            headers |= hdf5_headers(item, list(item), f"{prefix}{key}/")
    return headers


class Archive:
    """The arrays of a file that are named in `keys`, or lie in a group of such a name."""

    def __init__(self, path: Path, keys: Collection[str]) -> None:
        self.path = path
        self._is_npz = path.suffix.lower() == ".npz"
        self.headers: dict[str, Header] = {}
        with reading(path):
            if self._is_npz:
                self._list_npz(keys)
            else:
                with open_hdf5(path) as file:
                    self.names = list(file)
                    self.headers = hdf5_headers(file, keys)

    def _list_npz(self, keys: Collection[str]) -> None:
        with zipfile.ZipFile(self.path) as file:
            self.names = [name[:-4] for name in file.namelist() if name.endswith(".npy")]
            for name in self.names:
                if name.split("/")[0] not in keys:
                    continue
                with file.open(f"{name}.npy") as member:
                    if np.lib.format.read_magic(member) == (1, 0):
                        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                    else:
                        shape, _, dtype = np.lib.format.read_array_header_2_0(member)
                self.headers[name] = (shape, dtype)

    def __contains__(self, key: str) -> bool:
        return any(name.split("/")[0] == key for name in self.headers)

    def read(self, key: str) -> np.ndarray:
        with reading(self.path):
            if self._is_npz:
                with np.load(self.path, allow_pickle=False) as file:
                    return file[key]
            with open_hdf5(self.path) as file:
                return file[key][()]
