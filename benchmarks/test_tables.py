"""A million rows of HalfCheetah's sizes: the time to load them, and the rise in resident memory."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import csv, parquet

import refrl
from tests.harness import compose

ROWS = 1_000_000
FIELDS = {"observations": [f"o{i}" for i in range(17)], "actions": [f"a{i}" for i in range(6)]}


def resident(which):
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return 1024 * int(status.partition(which)[2].split()[0])


def rise_in_memory(cfg):
    before = resident("VmRSS:")
    refrl.load_dataset(cfg)
    return resident("VmHWM:") - before


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_loading(benchmark, suffix, tmp_path):
    generator, names = np.random.default_rng(0), [*FIELDS["observations"], *FIELDS["actions"]]
    columns = {name: generator.random(ROWS, np.float32) for name in [*names, "rewards"]}
    columns |= {"terminals": np.zeros(ROWS, bool), "timeouts": np.arange(ROWS) % 1000 == 999}
    write = csv.write_csv if suffix == "csv" else parquet.write_table
    write(pyarrow.table(columns), path := tmp_path / f"log.{suffix}")
    named = [f"data.columns.{field}=[{','.join(each)}]" for field, each in FIELDS.items()]
    cfg = compose("iql", f"dataset={path}", "env.name=null", "data.held_out=0", *named)
    assert len(benchmark.pedantic(refrl.load_dataset, [cfg], rounds=3).transitions) == ROWS - 1000
    if sys.platform == "linux":
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            share = fresh.submit(rise_in_memory, cfg).result() / pyarrow.table(columns).nbytes
        print(f"\n{suffix}: {share:.2f} times the arrays' memory")
