"""Running a program in a fresh process, on given cores, its libraries with one thread."""

import os
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from refrl.base.errors import RunError

SCRIPTS = Path(__file__).resolve().parents[1]

# XLA and ALE have no such variable. The pinning holds their threads to the one core.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}


@dataclass(frozen=True)
class Finished:
    launched: float  # Unix time
    peak_megabytes: float
    output: str

    @property
    def printed_number(self) -> float:
        return float(self.output.split()[-1])


def run_pinned(
    command: list[str], core: int, variables: dict[str, str] | None = None, cores: int = 1
) -> Finished:
    others = sorted(os.sched_getaffinity(0) - {core})[: cores - 1]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8") as errors,
    ):
        launched = time.time()
        with subprocess.Popen(
            command,
            cwd=SCRIPTS,
            env=os.environ | ONE_THREAD | (variables or {}),
            stdout=output,
            stderr=errors,
            preexec_fn=lambda: os.sched_setaffinity(0, {core, *others}),
        ) as process:
            # Unlike `wait`, this gives the peak memory of this child and no earlier one.
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise RunError(
                f"This command ended with status {process.returncode}:\n"
                f"{shlex.join(command)}\n{errors.read()[-4000:]}"
            )
        return Finished(launched, usage.ru_maxrss * 1024 / 1e6, output.read())
