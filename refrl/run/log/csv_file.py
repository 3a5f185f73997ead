"""`metrics.csv`."""

import csv
import io
import os
from pathlib import Path
from typing import Any

from refrl.base.files import write_text


class MetricsFile:
    """A row a step. Only the first `keep` rows stay: the rest came after the checkpoint."""

    def __init__(self, path: Path, keep: int) -> None:
        self._path = path
        rows = self._read()[:keep]
        self._columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        self.rows = len(rows)
        write_text(path, self._format(rows, header=True))

    def _read(self) -> list[dict[str, Any]]:
        if not self._path.exists():
            return []
        with self._path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return [{k: v for k, v in row.items() if k and v} for row in csv.DictReader(file)]

    def _format(self, rows: list[dict[str, Any]], header: bool) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def append(self, row: dict[str, Any]) -> None:
        row = {name: f"{value:.9g}" if name != "step" else value for name, value in row.items()}
        if new := [name for name in row if name not in self._columns]:
            self._columns += new
            write_text(self._path, self._format([*self._read(), row], header=True))
        else:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write(self._format([row], header=False))
        self.rows += 1

    def sync(self) -> None:
        """A checkpoint counts on these rows, so they must reach the disk before it does."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())
