"""Opens `policy.pt2`: only if it is whole, and without unpickling anything but tensors."""

import json
import logging
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.export import ExportedProgram

from refrl.base.errors import InputError
from refrl.base.files import damage_in, raise_unless_damage

# torch would unpickle any other constant, and load compiled code.
PLAIN_DATA = re.compile(r"(weights|sample_inputs)/.*|constants/(tensor_\d+|model[\w.]*)")
ONLY_TENSORS = {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "0"}


@contextmanager
def _only_tensors() -> Iterator[None]:
    before = {name: os.environ[name] for name in ONLY_TENSORS.keys() & os.environ.keys()}
    os.environ.update(ONLY_TENSORS)
    try:
        yield
    finally:
        for name in ONLY_TENSORS:
            del os.environ[name]
        os.environ.update(before)


def open_program(folder: Path, name: str = "policy.pt2") -> ExportedProgram:
    path = folder / name
    remedy = f"To export it again from the checkpoint, run its script with resume={folder}"
    if not path.is_file():
        raise InputError(f"{folder} holds no {name}. {remedy}")
    if damage := damage_in(path):
        raise InputError(f"{path} is damaged: {damage}. {remedy}")
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    for member in names:
        _, kind, inside = (*member.lower().split("/", 2), "", "")[:3]
        if kind == "data" and not PLAIN_DATA.fullmatch(inside):
            raise InputError(f"{path} holds {member}, which is not a tensor and is not loaded.")
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs what it then raises
    try:
        with warnings.catch_warnings(), _only_tensors(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # about its own buffers, and formats that it tries
            return torch.export.load(file)
    except Exception as error:
        raise_unless_damage(error, path)
        writer = _torch_that_saved(path)
        if writer and torch.__version__ < writer.partition("+")[0]:
            raise InputError(
                f"{path} was saved by torch {writer}, and this older torch, {torch.__version__}, "
                "cannot read it. Open it where torch is at least as new."
            ) from error
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path} is damaged, or holds more than tensors: {cause}") from error


def _torch_that_saved(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/model.json"))
            return json.loads(archive.read(name))["torch_version"]
    except (StopIteration, KeyError, ValueError):
        return None
