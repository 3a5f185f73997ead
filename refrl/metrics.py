"""Averages what a script logs, and keeps `metrics.csv`."""

import csv
import io
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from refrl.errors import Diverged
from refrl.files import write_text

MAX_PENDING = 100_000  # calls; each holds 512 bytes of the GPU


class Averages:
    """Means since the last row. Values on a GPU stay there until then, so logging never waits."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}
        self._pending: list[tuple[list[str], Tensor, int]] = []

    def add(self, metrics: Mapping[str, Any], step: int) -> None:
        away = {}
        for name, value in metrics.items():
            if isinstance(value, Tensor):
                if value.ndim:
                    value = value.float().mean()
                if not value.is_cpu:
                    away[name] = value.detach()
                    continue
                value = value.item()
            self._add(name, value, step)
        if away:
            self._pending.append((list(away), torch.stack(list(away.values())), step))
            if len(self._pending) > MAX_PENDING:
                self._read_pending()

    def _add(self, name: str, value: float, step: int) -> None:
        if not math.isfinite(value) and "loss" in name:
            raise Diverged(f"{name} is not finite after step {step}")
        entry = self._sums.get(name) or self._sums.setdefault(name, [0.0, 0])
        entry[0] += float(value)
        entry[1] += 1

    def _read_pending(self) -> None:
        pending, self._pending = self._pending, []
        values = iter(torch.cat([each for _, each, _ in pending]).tolist() if pending else ())
        for names, _, step in pending:
            for name in names:
                self._add(name, next(values), step)

    def pop(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in self.state_dict().items()}
        self._sums = {}
        return means

    def state_dict(self) -> dict[str, list[float]]:
        self._read_pending()
        return self._sums

    def load_state_dict(self, state: dict[str, list[float]]) -> None:
        self._sums = state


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
