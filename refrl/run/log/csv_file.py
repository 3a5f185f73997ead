"""Writes `metrics.csv`."""

import csv
import io
import itertools
import os
from pathlib import Path
from typing import Any

from refrl.base.errors import InputError, say
from refrl.base.files import write_text
from refrl.base.metrics import read_rows


class MetricsFile:
    """A row a step. The checkpoint at `step` knows of `rows`; any after those are written again."""

    def __init__(self, path: Path, rows: int, step: int) -> None:
        self._path, self.rows, self._step = path, rows, step
        self._rewrite([])

    def _read(self) -> list[dict[str, Any]]:
        try:
            found = sorted(read_rows(self._path, self._step), key=lambda row: row[0])
        except InputError as error:
            names = (
                self._path.with_name(f"metrics.unreadable{n or ''}.csv") for n in itertools.count()
            )
            kept = self._path.rename(next(name for name in names if not name.exists()))
            say(f"Warning: {error}. It is kept as {kept}, and a new one begins.")
            return []
        rows = [
            cells | {"step": step}
            for index, (step, cells) in enumerate(found)
            if step < self._step or (step == self._step and index < self.rows)
        ]
        if len(rows) < self.rows:
            say(f"Warning: {self._path} lacks {self.rows - len(rows):,} of its {self.rows:,} rows.")
        return rows

    def _rewrite(self, new: list[dict[str, Any]]) -> None:
        rows = self._read() + new
        self._columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        write_text(self._path, self._format(rows, header=True))
        self.rows, self._size = len(rows), self._path.stat().st_size

    def _format(self, rows: list[dict[str, Any]], header: bool) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def append(self, step: int, metrics: dict[str, float]) -> None:
        row = {"step": step} | {name: f"{value:.9g}" for name, value in metrics.items()}
        untouched = self._path.exists() and self._path.stat().st_size == self._size
        if untouched and row.keys() <= set(self._columns):
            with self._path.open("ab") as file:
                self._size += file.write(self._format([row], header=False).encode())
            self.rows += 1
        else:
            self._rewrite([row])
        self._step = step

    def sync(self) -> None:
        """A checkpoint counts on these rows, so they must reach the disk before it does."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())
