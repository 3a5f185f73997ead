"""Shows that speed and memory stay flat over a long run, and that two runs share a machine well.

Run it on an idle machine with at least two cores.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean

import psutil
from peers.measure import seconds_by_step

from refrl.base.catalog import find_script
from refrl.base.settings import values_in

TENTHS = 10


def usual_frames(script: str, task: str) -> int:
    preset = find_script(script).parent / "tuned" / f"{task}.yaml"
    return values_in(preset)["collector.total_frames"]


PRESETS = {
    f"{script} env={task}": usual_frames(script, task)
    for script, task in [("ppo", "cartpole"), ("sac", "pendulum")]
}


def start(preset: str, frames: int, folder: Path) -> psutil.Popen:
    settings = [f"collector.total_frames={frames}", f"hydra.run.dir={folder}"]
    settings += ["compile=true", "device=cpu", "eval.episodes=0"]
    command = [sys.executable, "-m", "refrl", "train", *preset.split(), *settings]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait(process: psutil.Popen) -> None:
    if process.wait():
        raise SystemExit(f"This command failed: {' '.join(process.args)}")


def rate(folder: Path, first: float, last: float) -> float:
    """Between two steps, without the last row, which includes the end of the run."""
    rows = [row for row in list(seconds_by_step(folder).items())[:-1] if first <= row[0] <= last]
    return (rows[-1][0] - rows[0][0]) / (rows[-1][1] - rows[0][1])


def long_run(preset: str, usual: int, folder: Path) -> list[str]:
    process, memory = start(preset, TENTHS * usual, folder), [0] * TENTHS
    while process.poll() is None:
        time.sleep(0.5)
        with suppress(OSError, ValueError, TypeError, psutil.Error):  # a row is being written
            tenth = max(seconds_by_step(folder)) // usual
            if tenth < TENTHS:
                memory[tenth] = max(memory[tenth], process.memory_info().rss)
    wait(process)
    # The first tenth holds the start-up, the warm-up and the compilation.
    rates = [rate(folder, i * usual, (i + 1) * usual) for i in range(1, TENTHS)]
    return [
        f"| `{preset}`, frames/s | {' | '.join(f'{each:,.0f}' for each in rates)} |",
        f"| MB | {' | '.join(f'{each / 1e6:.0f}' for each in memory[1:])} |",
    ]


def side_by_side(preset: str, frames: int, folder: Path) -> str:
    rates = []
    for count in (1, 2):
        folders = [folder / f"{i}-of-{count}" for i in range(count)]
        for process in [start(preset, frames, each) for each in folders]:
            wait(process)
        rates.append(mean(rate(each, frames / 3, frames) for each in folders))
    return f"| `{preset}` | {rates[0]:,.0f} | {rates[1]:,.0f} | {rates[1] / rates[0]:.0%} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(f"| Tenth of the run | {' | '.join(map(str, range(2, TENTHS + 1)))} |")
        print("|---|" + "--:|" * (TENTHS - 1))
        for i, (preset, usual) in enumerate(PRESETS.items()):
            print(*long_run(preset, usual, Path(scratch, f"long{i}")), sep="\n", flush=True)
        print("\n| Frames/s | Alone | Each of two | Share |\n|---|--:|--:|--:|")
        for i, (preset, usual) in enumerate(PRESETS.items()):
            print(side_by_side(preset, usual, Path(scratch, f"pair{i}")), flush=True)


if __name__ == "__main__":
    main()
