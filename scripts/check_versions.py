"""Builds the lowest and the newest stack that setup.cfg admits, and runs every script on each.

The wheel is installed into each with pip, which must replace nothing. Then every script trains
eagerly and compiled, and the tests of the extras run. A stack takes about 8 GB of disk.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from stacks import build_wheel, copy_tests, output_of, requirements, uv

RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}
# Not Ray: Hydra's launcher for it holds cloudpickle below 3.
EXTRAS = "mujoco,atari,dmcontrol,datasets,video,tensorboard,report,onnx,optuna,joblib,slurm"
TEST_TOOLS = ("pytest", "hypothesis", "nbclient", "ipykernel")
STEPS = {
    "eager": ["tests/test_smoke.py"],
    "compiled": ["tests/test_smoke.py", "--compile=true"],
    "stand-in GPU": ["tests/test_smoke.py", "--compile=true", "--device=stand-in"],
    "extras": [
        "-m",
        "extras",
        "--ignore=tests/algorithms/test_sb3.py",
        "--ignore=tests/test_results.py",
    ],
}


def installed(python: Path) -> dict[str, str]:
    listing = json.loads(uv("pip", "list", "--format=json", "--python", python))
    return {package["name"]: package["version"] for package in listing}


def check(stack: str, args: argparse.Namespace, wheel: Path, folder: Path) -> dict[str, bool]:
    uv("venv", "--seed", "--python", args.python, folder / "venv")
    python = folder / "venv" / "bin" / "python"
    install = ("pip", "install", "--compile-bytecode", "--python", python)
    uv(*install, f"--resolution={RESOLUTIONS[stack]}", *requirements(*EXTRAS.split(",")), *args.pin)
    uv(*install, *TEST_TOOLS)
    before = installed(python)
    print(f"{stack}: {', '.join(f'{name} {version}' for name, version in before.items())}")
    output_of(python, "-m", "pip", "install", f"{wheel}[{EXTRAS}]")
    after = installed(python)
    replaced = [name for name, was in before.items() if after.get(name) != was]
    for name in replaced:
        print(f"pip replaced {name} {before[name]} with {after.get(name)}")
    passed = {"replaces nothing": not replaced}
    copy_tests(folder)
    for step in args.steps:
        command = [str(python), "-m", "pytest", "--quiet", "--tb=short", *STEPS[step]]
        passed[step] = subprocess.run(command, cwd=folder).returncode == 0
    return {f"{stack}, torch {after['torch']}: {step}": ok for step, ok in passed.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", choices=RESOLUTIONS, help="default: both")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to build on")
    parser.add_argument("--pin", nargs="+", default=[], help="such as torch==2.11.0")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="default: all")
    args = parser.parse_args()
    passed: dict[str, bool] = {}
    for stack in [args.stack] if args.stack else RESOLUTIONS:
        with tempfile.TemporaryDirectory(prefix="refrl-") as scratch:
            passed |= check(stack, args, build_wheel(Path(scratch, "dist")), Path(scratch))
    for name, ok in passed.items():
        print(f"{'passed' if ok else 'FAILED'}  {name}")
    raise SystemExit(not all(passed.values()))


if __name__ == "__main__":
    main()
