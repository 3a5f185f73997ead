"""Packs into .whl/ what `make gpu-check-packed` needs on a machine with torch and no network."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from stacks import CONSTRAINTS, ROOT, build_wheel, output_of, requirements, uv

PACK, LIMIT = ROOT / ".whl", 60e6
# The machine has torch and what torch needs. The check uses neither wandb nor MuJoCo's viewer.
LEFT_OUT = ("torch", "filelock", "wandb", "mujoco-studio", "mujoco-studio-wasm")
SOURCE_ONLY = "antlr4-python3-runtime"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the machine's version of Python")
    version = parser.parse_args().python
    shutil.rmtree(PACK, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="refrl-") as scratch:
        wanted, left_out = Path(scratch, "wanted.txt"), Path(scratch, "left_out.txt")
        wanted.write_text("\n".join([*requirements("mujoco", "atari"), "pytest"]), encoding="utf-8")
        left_out.write_text("\n".join(LEFT_OUT), encoding="utf-8")
        uv(
            "pip", "compile", wanted, "--excludes", left_out, "--constraint", CONSTRAINTS,
            f"--python-version={version}", "--python-platform=x86_64-manylinux_2_28",
            "--no-header", "--no-annotate", "--output-file", Path(scratch, "pins.txt"),
        )  # fmt: skip
        pins = Path(scratch, "pins.txt").read_text(encoding="utf-8")
        (source,) = (pin for pin in pins.split() if pin.startswith(SOURCE_ONLY))
        pip = (sys.executable, "-m", "pip", "--quiet")
        output_of(
            *pip, "download", "--no-deps", "--only-binary=:all:", f"--python-version={version}",
            *(f"--platform=manylinux_2_{minor}_x86_64" for minor in range(28, 16, -1)),
            "--platform=manylinux2014_x86_64", "--dest", PACK,
            *(pin for pin in pins.split() if pin != source),
        )  # fmt: skip
        output_of(*pip, "wheel", "--no-deps", "--wheel-dir", PACK, source)
        shutil.copy(build_wheel(Path(scratch, "dist")), PACK)
    size = sum(wheel.stat().st_size for wheel in PACK.iterdir())
    print(f"{PACK} holds {size / 1e6:.1f} MB, for Python {version} and torch 2.11 or newer.")
    if size > LIMIT:
        raise SystemExit(f"That is more than {LIMIT / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
