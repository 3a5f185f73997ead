"""Compare refrl's speed with that of Stable-Baselines3, SBX, d3rlpy, Rejax and RLtools.

The peers are installed from PyPI on first use, each in an environment of its own in refrl's cache.
Every measurement is a fresh process on one core. Run it on an idle Linux machine.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from peers.dataset import write_dataset
from peers.floor import flops_per_step
from peers.install import PEERS, install
from peers.measure import Bench
from peers.rows import OURS, OURS_BF16, OURS_TWO_THREADS, ROWS
from peers.table import Results, markdown

from refrl.base.errors import RunError, say
from refrl.base.files import write_text
from refrl.base.machine import cpu_name


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all; may be none")
    add("--repeats", type=int, default=3, help="measurements of each side (default: 3)")
    add("--scale", type=float, default=1.0, help="multiplies the timed window of about 5 seconds")
    add("--core", type=int, help="the core to run on (default: the last)")
    add("--compile-times", action="store_true", help="also compile each row with an empty cache")
    add("--bf16", action="store_true", help="also measure refrl with precision=bf16")
    add("--two-threads", action="store_true", help="also measure refrl with threads=2")
    add("--profile", action="store_true", help="also show where refrl's time goes")
    add("--json", type=Path, metavar="FILE", help="keep every measurement, written as it is made")
    args = parser.parse_args()

    if sys.platform != "linux":
        parser.error("pinning a process to a core needs Linux")
    cores = sorted(os.sched_getaffinity(0))
    if args.core is None:
        args.core = cores[-1]
    if args.core not in cores:
        parser.error(f"--core must be one of {cores}")
    if args.two_threads and len(cores) < 2:
        parser.error("--two-threads needs two cores")
    if args.repeats < 1 or not 0 < args.scale < math.inf:
        parser.error("--repeats and --scale must be positive")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists, not {args.json}")
    return args


def keep(results: Results, path: Path | None) -> None:
    if path:
        write_text(path, json.dumps(asdict(results), indent=2) + "\n")


def measure_row(
    name: str, args: argparse.Namespace, bench: Bench, cache: Path | None, results: Results
) -> None:
    if flops_per_step(ROWS[name]):
        # The best of several, since one slow reading would flatter our share of the floor.
        results.product_flops_per_second = max(
            results.product_flops_per_second, bench.product_rate()
        )
    if cache:
        say(f"{name}: compiling with an empty cache")
        cache.mkdir()
        results.cold_compile_seconds[name] = bench.ours(name, OURS, 0, cache).compile_seconds
        keep(results, args.json)
    sides = [OURS, *(peer for peer in ROWS[name].targets if peer in args.peers)]
    sides += [OURS_BF16] * args.bf16 + [OURS_TWO_THREADS] * args.two_threads
    for side in sides * args.repeats:
        if side in PEERS:
            measurement = bench.peer(name, side, args.scale)
        else:
            measurement = bench.ours(name, side, args.scale, cache if side == OURS else None)
        say(f"{name}, {side}: {measurement.steps_per_second:,.1f} steps per second")
        results.measurements.append(measurement)
        keep(results, args.json)
    if args.profile:
        results.time_shares[name] = bench.time_shares(name, args.scale, cache)
        keep(results, args.json)


def compare(args: argparse.Namespace, scratch: Path) -> Results:
    names = list(dict.fromkeys(args.rows))
    ours = [f"{package}=={version(package)}" for package in ("refrl", "torch", "torchrl")]
    results = Results(cpu_name(), {OURS: ours})
    for side, peer in PEERS.items():
        if side in args.peers and any(side in ROWS[name].targets for name in names):
            install(side)
            results.packages[peer.title] = list(peer.requirements)

    bench = Bench(args.core, scratch / "dataset.npz")
    write_dataset(bench.dataset)
    for name in names:
        measure_row(name, args, bench, scratch / name if args.compile_times else None, results)
    return results


def main() -> None:
    args = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            print(markdown(compare(args, Path(scratch))))
    except RunError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
