"""`data.columns`: which arrays of a file, or columns of a table, hold each field."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.base.errors import InputError, nearest, say
from refrl.datasets import tables
from refrl.datasets.archives import Archive
from refrl.datasets.columns import space_of_arrays

OBSERVATIONS = ("observations", "next_observations")
FLAGS = ("terminals", "timeouts", "episode_starts")
ENDS = (*FLAGS, "episode")
FIELDS = (*OBSERVATIONS, "actions", "rewards", *ENDS, "action_masks", "next_action_masks")
FLAG_NAME = re.compile(r"done|termina|trunc|time_?(out|limit)|episode|is_(last|first)", re.I)
NEXT_NAME = re.compile(r"next|obs2|_tp1", re.I)


class Fields:
    """A file's arrays under their usual names. An observation's parts are `observations/NAME`."""

    def __init__(self, path: Path, columns: Mapping[str, Any]) -> None:
        self.path = path
        self._given = {field: name for field, name in columns.items() if name is not None}
        wanted = {field: self._given.get(field, field) for field in FIELDS}
        if path.suffix.lower() in tables.SUFFIXES:
            names = [str(n) for each in wanted.values() for n in _listed(each)]
            table = tables.Table(path, names)
            self._find(wanted, table.names)
            used = {name for names in self._sources.values() for name in names}
            ends = [name for field in FLAGS for name in self._sources.get(field, ())]
            arrays = table.read(sorted(used), self._sources.get("episode", ()), ends)
            headers = {name: (values.shape, values.dtype) for name, values in arrays.items()}
            self._read, self.close, flags = arrays.__getitem__, arrays.clear, table.flags()
            self._mention(table.names, flags)
        else:
            archive = Archive(path)
            self._find(wanted, list(archive.headers))
            headers, self._read, self.close = archive.headers, archive.read, lambda: None
            rows = headers[self._sources["rewards"][0]][0][:1]
            rowwise = [name for name, (shape, _) in headers.items() if shape[:1] == rows]
            self._mention(rowwise, archive.flags(self._unused(rowwise)))
        self.headers = {key: headers[names[0]] for key, names in self._sources.items()}
        self.stored = {name: headers[name] for names in self._sources.values() for name in names}

    def _find(self, wanted: dict[str, Any], names: list[str]) -> None:
        self._sources: dict[str, list[str]] = {}
        for field, chosen in wanted.items():
            found = [_matches(str(name), names, field in OBSERVATIONS) for name in _listed(chosen)]
            if field in self._given and not (found and all(found)):
                missing = next(
                    (n for n, f in zip(_listed(chosen), found, strict=True) if not f), ""
                )
                raise InputError(
                    f"data.columns.{field}: it has nothing named {missing}."
                    f"{nearest(str(missing), names)} It has {', '.join(names[:60])}."
                )
            if field not in OBSERVATIONS:
                self._sources |= {field: [each[""] for each in found]} if all(found) else {}
                continue
            # The next observation's columns pair with the observation's in their order.
            labels = _listed(wanted["observations"])
            if any(found) and len(found) != len(labels):
                raise InputError(
                    f"data.columns.{field} must have the {len(labels)} parts of observations."
                )
            for label, parts in zip(labels, found, strict=False):
                prefix = f"{field}/{label}" if len(labels) > 1 else field
                self._sources |= {prefix + suffix: [name] for suffix, name in parts.items()}
        self._refuse_missing(names)

    def _refuse_missing(self, names: list[str]) -> None:
        needed = ["observations", "actions", "rewards"]
        needed += [] if "episode" in self or "episode_starts" in self else ["terminals"]
        for field in (field for field in needed if field not in self):
            others = self._unused(names)
            raise InputError(
                f"It has no array named {field}.{nearest(field, others)} Say which it is with "
                f"data.columns.{field}=NAME, or =[NAME,...] for several."
                + " Or give episode or episode_starts in place of the flags." * (field in ENDS)
                + f" It has {', '.join(names[:60])}."
            )

    def _unused(self, names: list[str]) -> list[str]:
        used = {name for each in self._sources.values() for name in each}
        return [name for name in names if name and name not in used]

    def _mention(self, names: list[str], flags: set[str]) -> None:
        unused = self._unused(names)
        if ends := [name for name in unused if name in flags or FLAG_NAME.search(name)]:
            say(
                f"Warning: {self.path.name} has {', '.join(ends)}, which is not used. If it marks "
                f"where episodes end, name it with data.columns.FIELD=NAME: {', '.join(ENDS)}."
            )
        following = list(filter(NEXT_NAME.search, unused))
        if following and "next_observations" not in self:
            say(
                f"{', '.join(following)} is not used; data.columns.next_observations would name it."
            )

    def __contains__(self, field: str) -> bool:
        return any(key.partition("/")[0] == field for key in self._sources)

    def observation_space(self) -> spaces.Space:
        listed = _listed(self._given.get("observations", ""))
        if len(listed) < 2:
            return space_of_arrays(self.headers, "observations")
        parts = ((str(n), space_of_arrays(self.headers, f"observations/{n}")) for n in listed)
        return spaces.Dict(OrderedDict(parts))

    def read(self, key: str) -> np.ndarray:
        """Several columns are joined; several flags count if any is set."""
        arrays = [self._read(name) for name in self._sources[key]]
        if len(arrays) == 1:
            return arrays[0]
        joined = np.hstack([array.reshape(len(array), -1) for array in arrays])
        return joined.max(1) if key in FLAGS else joined


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | int) else list(names)


def _matches(name: str, names: list[str], groups: bool) -> dict[str, str]:
    """The array of that name in any letter case, or those in such a group, by what follows it."""
    for same in (str, str.casefold):
        whole = [other for other in names if same(other) == same(name)]
        if len(whole) > 1:
            raise InputError(f"It has {len(whole)} columns named {name}. Rename all but one.")
        inside = [n for n in names if groups and same(n).startswith(same(name) + "/")]
        if whole or inside:
            return {other[len(name) :]: other for other in whole or inside}
    return {}
