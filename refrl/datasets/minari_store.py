"""Minari's local store: ids, the folders that they stand for, and downloads."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

from filelock import FileLock

from refrl.base.errors import InputError, import_extra, nearest, say
from refrl.datasets.minari_reader import METADATA

MINARI_ID = re.compile(r"(?:[-\w]{2,}/(?:[-\w]+/)*)?[-\w]+-v\d+")


def store_folder() -> Path:
    storage = import_extra("minari.storage", "datasets", "A Minari dataset")
    try:
        return storage.get_dataset_path()
    except OSError as error:
        raise InputError(
            f"Minari's folder cannot be made ({error}). Set MINARI_DATASETS_PATH to another."
        ) from error


def fetch(dataset_id: str) -> Path:
    """The dataset's `data` folder, downloaded first if it is not there whole."""
    store = store_folder()
    data = store / dataset_id / "data"
    if _is_whole(data):
        return data
    minari = import_extra("minari", "datasets", "Downloading a Minari dataset")
    try:
        with FileLock(store / ".download.lock"):  # the jobs of a sweep all start at once
            if not _is_whole(data):
                say(f"{dataset_id} is not in {store}; downloading it.")
                with redirect_stdout(sys.stderr):
                    # Unless forced, Minari takes what a broken download left for the dataset.
                    minari.download_dataset(dataset_id, force_download=data.parent.exists())
    except Exception as error:  # Minari passes on whatever its HTTP client raises
        found = store.glob(f"**/data/{METADATA}")
        local = {path.parents[1].relative_to(store).as_posix() for path in found} - {dataset_id}
        raise InputError(
            f"It is not in {store}, and the download failed ({type(error).__name__}: {error})."
            f"{nearest(dataset_id, local)} Check the id and the connection, or copy the dataset "
            "into that folder."
        ) from error
    if not _is_whole(data):
        raise InputError(f"The download left no whole dataset in {data.parent}. Try again.")
    return data


def _is_whole(data: Path) -> bool:
    """A download moves each file into place when it is complete; the metadata comes quickest."""
    return (data / METADATA).is_file() and len(list(data.glob("[!.]*"))) > 1
