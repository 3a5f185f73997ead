"""Moves tensors to a GPU and back in one copy: a small copy costs as much as a large one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Fields = dict[Any, Tensor]
ALIGNMENT = 256  # bytes. cuBLAS picks its kernel by an operand's alignment, and so its rounding


def send(groups: list[Fields], device: torch.device) -> list[Fields]:
    """The same fields on `device`. Each remembers its source, which must then stay unchanged."""
    if device.type == "cpu":
        return groups
    if device.type != "cuda":
        return [{key: value.to(device) for key, value in group.items()} for group in groups]
    places, size = [], 0
    for i, group in enumerate(groups):
        for key, value in group.items():
            if value.is_cpu:
                places.append((i, key, value.detach().contiguous(), size))
                size += -(-value.nbytes // ALIGNMENT) * ALIGNMENT
    if not places:
        return groups
    staging = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    packed = staging.numpy()
    for *_, source, start in places:
        packed[start : start + source.nbytes] = source.numpy().reshape(-1).view(np.uint8)
    arrived, groups = staging.to(device, non_blocking=True), [dict(group) for group in groups]
    typed = {dtype: arrived.view(dtype) for dtype in {place[2].dtype for place in places}}
    for i, key, source, start in places:
        view = typed[source.dtype].as_strided(
            source.shape, source.stride(), start // source.itemsize
        )
        vars(view)["sent_from"] = (source, view._version)
        groups[i][key] = view
    return groups


def fetch(fields: Fields) -> Fields:
    """The same fields on the CPU, to read. What `send` brought, and is unchanged, needs no copy."""
    away = {key: value for key, value in fields.items() if not value.is_cpu}
    if not away:
        return fields
    fields, missing = dict(fields), {}
    for key, value in away.items():
        source, version = vars(value).get("sent_from", (None, None))
        if version == value._version:
            fields[key] = source
        else:
            missing[key] = value.detach()
    if len(missing) < 2:
        return fields | {key: value.cpu() for key, value in missing.items()}
    keys = sorted(missing, key=lambda key: -missing[key].itemsize)  # so that each part is aligned
    parts = [_as_bytes(missing[key]) for key in keys]
    for key, part in zip(keys, torch.cat(parts).cpu().split(list(map(len, parts))), strict=True):
        fields[key] = part.view(missing[key].dtype).view(missing[key].shape)
    return fields


def mirror(fields: Fields) -> None:
    """Copy these to the CPU together. While one stays unchanged, `fetch` gives that copy."""
    for key, source in fetch(fields).items():
        if source is not fields[key]:
            vars(fields[key])["sent_from"] = (source, fields[key]._version)


def is_at_hand(tensor: Tensor) -> bool:
    """Whether `fetch` needs no copy for it."""
    return tensor.is_cpu or vars(tensor).get("sent_from", (None, None))[1] == tensor._version


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)
