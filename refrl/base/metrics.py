"""Reads `metrics.csv`, also as a spreadsheet saves it again."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from refrl.base.errors import InputError

HEADER = re.compile(r'(?:^|([,;\t])) *"?(step)"? *(?:([,;\t])|$)', re.IGNORECASE)
STEP = re.compile(r"\d+(\.0|(\.\d+)?[eE]\+?\d+)?")  # not 1.000, which may be a thousand


def read_rows(path: Path, whole_to: float) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's step and its cells that are not empty, in the order of the file.

    A kill may have torn the last line, but not if it is of a step up to `whole_to`.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _rows(file, whole_to)
    except FileNotFoundError:
        return
    except UnicodeError as error:
        raise InputError(f"{path.name} is not UTF-8") from error
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path.name} cannot be read: {error}") from error


def _rows(lines: Iterator[str], whole_to: float) -> Iterator[tuple[int, dict[str, str]]]:
    line = ""
    for line in lines:
        if found := HEADER.search(line.strip()):
            break
    else:
        if line:
            raise ValueError("it has no column named step")
        return

    def remembered() -> Iterator[str]:
        nonlocal line
        yield line if found[2] == "step" else line.lower()
        for line in lines:
            yield line

    separator = found[1] or found[3] or ","
    rows = csv.reader(remembered(), delimiter=separator, skipinitialspace=True)
    names = [name.strip() for name in next(rows)]
    for row in rows:
        cells = {name: cell for name, cell in zip(names, row, strict=False) if cell}
        if separator != ",":
            cells = {k: re.sub(r"^(-?\d+),(\d)", r"\1.\2", cell) for k, cell in cells.items()}
        ended, step = line[-1] in "\r\n", cells.get("step", "").strip()
        if STEP.fullmatch(step) and not any(row[len(names) :]):
            if ended or (len(row) == len(names) and float(step) <= whole_to):
                yield int(float(step)), cells
        elif ended and "".join(row).strip():
            raise ValueError(f"the row {line.strip()!r:.60} does not fit the header")
