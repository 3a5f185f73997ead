"""Installs refrl in a clean environment outside the checkout, and trains every algorithm there.

With no argument it builds the source archive, and a wheel from that.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

from stacks import CONSTRAINTS, ROOT, build_wheel

# Runs in the clean environment.
TRAIN_ALL = """
from refrl.base import catalog
from refrl.accelerate.matmul.product import own_product
from refrl.accelerate.native.shortcuts import load_shortcuts, shortcuts
from refrl.accelerate.choice import can_run_own_product
from refrl.cli import main
from refrl.base.settings import values_in

assert catalog.ALGORITHMS.name == "algorithms", catalog.ALGORITHMS
if can_run_own_product():  # the wheel has all that they are built from
    load_shortcuts()
    assert own_product() and shortcuts.library
for name, script in catalog.scripts().items():
    source = script.read_text(encoding="utf-8")
    task = "cartpole" if "continuous=" in source else "pendulum"
    task = "reach" if "refrl.Goals" in source else task
    known = values_in(script.with_name(source.split('refrl.main("')[1].split('"')[0] + ".yaml"))
    brief = {"collector.total_frames": 80, "collector.init_random_frames": 70, "eval.episodes": 1}
    brief["optim.gradient_steps"] = 5
    overrides = [f"{key}={value}" for key, value in brief.items() if key in known]
    main(["train", name, f"env={task}", f"hydra.run.dir=runs/{name}", *overrides])
"""


def check(requirement: str, constraints: Path, folder: Path) -> None:
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment.update(REFRL_CACHE=str(folder / "cache"), WANDB_ERROR_REPORTING="false")

    def run(program: str, *arguments: str) -> None:
        subprocess.run([programs / program, *arguments], cwd=folder, env=environment, check=True)

    options = ["--quiet", "--no-compile", f"--constraint={constraints}"]
    run("python", "-m", "pip", "install", *options, requirement)
    run("refrl", "list")
    exercise(lambda *arguments: run("python", *arguments), folder)


def exercise(python: Callable[..., None], folder: Path, logger: str = "wandb") -> None:
    """`python(*arguments)` runs the installed refrl's interpreter in `folder`."""
    python("-c", TRAIN_ALL)
    python("-m", "refrl", "eval", "runs/ppo")
    # What differs most between platforms: spawned workers, paths, locks and replaced files.
    shutil.copytree(ROOT / "sota-implementations" / "ppo", folder / "my algo")
    settings = f"env=cartpole env.workers=1 logger.backend={logger} logger.mode=offline"
    python("my algo/ppo.py", *settings.split(), "collector.total_frames=80", "hydra.run.dir=é run")
    python("my algo/ppo.py", "resume=é run", "collector.total_frames=160")
    summaries = [json.loads(path.read_bytes()) for path in folder.glob("runs/*/summary.json")]
    trained = {
        each["algorithm"] for each in summaries if each["status"] == "finished" and each["updates"]
    }
    sources = ROOT.glob("sota-implementations/*/*.py")
    if missing := {path.stem for path in sources if b"refrl.main(" in path.read_bytes()} - trained:
        raise SystemExit(f"These did not train: {', '.join(sorted(missing))}")
    print(f"{len(trained)} algorithms trained, on torch {summaries[0]['versions']['torch']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirement", nargs="?", help="a wheel, or a URL such as git+file:///...")
    parser.add_argument("--constraints", type=Path, default=CONSTRAINTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        requirement = args.requirement or str(build_wheel(Path(scratch, "dist")))
        if Path(requirement).is_file():
            requirement = str(Path(requirement).resolve())
        check(requirement, args.constraints.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
