"""`refrl report` on 100 runs of 100,000 rows: its time, and its peak resident memory."""

import json
import sys

import numpy as np
import pytest

from tests.harness import finish, launch

RUNS, ROWS = 100, 100_000
REPORT = """
import refrl.cli
refrl.cli.main(["report", "runs", "--out", "report"])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_report_on_long_curves(benchmark, tmp_path):
    values = np.random.default_rng(0).random((ROWS, 2))
    lines = [f"{step},{a:.9g},{b:.9g},{step / 9:.9g}\n" for step, (a, b) in enumerate(values, 1)]
    metrics = "".join(["step,train/return,eval/return,time/seconds\n", *lines]).encode()
    for seed in range(RUNS):
        (folder := tmp_path / "runs" / str(seed)).mkdir(parents=True)
        summary = {"format": 1, "status": "finished", "seed": seed, "eval_return_mean": seed}
        (folder / "summary.json").write_bytes(json.dumps(summary).encode())
        (folder / "config.yaml").write_bytes(b"loss: {gamma: 0.99}")
        (folder / "metrics.csv").write_bytes(metrics)
    printed = benchmark.pedantic(lambda: finish(launch("-c", REPORT, cwd=tmp_path)))
    print(f"\nPeak memory: {int(printed.split()[-1]) / 1024:.0f} MB")
