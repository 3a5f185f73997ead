"""Runs a training script, and prints where its time goes between two steps, as JSON."""

import json
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from types import FrameType

from refrl.base.catalog import load_script
from refrl.run.run import Run

PARTS = ("Update", "Acting", "Simulator", "Collector", "Replay", "Guards", "Rest")
TICK = 2e-3  # seconds. Shorter ones would push the Python under study out of the caches


def part_of(frame: FrameType | None) -> str:
    stack = []
    while frame:
        stack.append(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}")
        frame = frame.f_back

    def inside(*prefixes: str) -> bool:
        return any(entry.startswith(prefixes) for entry in stack)

    if inside("refrl.accelerate.function:run_compiled"):
        return "Acting" if inside("refrl.envs") else "Update"
    if inside("refrl.accelerate"):
        return "Guards"
    if inside("gymnasium", "ale_py"):
        return "Simulator"
    if inside("refrl.envs"):
        return "Collector"
    return "Replay" if inside("refrl.replay") else "Rest"


def main(first: int, last: int, script: Path, overrides: list[str]) -> None:
    ticks: Counter[str] = Counter()
    started, advance, is_sampling = 0.0, Run.advance, False

    def sample(_: int, frame: FrameType | None) -> None:
        """Python handles a signal only when compiled code returns, so count the ticks since."""
        if is_sampling:
            ticks[part_of(frame)] += int((time.perf_counter() - started) / TICK) - ticks.total()

    def advancing(run: Run, *args: object) -> None:
        nonlocal is_sampling, started
        advance(run, *args)
        if is_sampling != (first <= run.step < last):
            is_sampling, started = not is_sampling, time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, TICK * is_sampling, TICK)

    signal.signal(signal.SIGALRM, sample)
    Run.advance = advancing  # type: ignore[method-assign, assignment]
    load_script(script).main(overrides)
    print(json.dumps({part: ticks[part] / ticks.total() for part in PARTS}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
