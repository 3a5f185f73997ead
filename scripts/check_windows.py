"""Runs the Windows wheels under Wine: every script's smoke test, then the install check's commands.

It needs `wine` and `micromamba`, which fetches Windows' Python from conda-forge. Wine is not
Windows, and has no compiler: nothing here is compiled.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from check_install import exercise
from stacks import CONSTRAINTS, build_wheel, copy_tests, output_of, uv

PYTHON = "3.11"


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def check(folder: Path) -> None:
    home, site = folder / "python", folder / "site"
    create = ("micromamba", "create", "--yes", "--quiet", "--platform=win-64", "-c", "conda-forge")
    output_of(*create, "--prefix", home, f"python={PYTHON}")
    target = ("--python-platform=windows", f"--python-version={PYTHON}", "--target", site)
    wheel = build_wheel(folder / "dist")
    uv("pip", "install", *target, "--constraint", CONSTRAINTS, wheel, "pytest")
    runtime = ("ucrtbase", "msvcp140", "vcruntime140", "vcruntime140_1")
    environment = os.environ | {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": ";".join(f"{name}=n,b" for name in runtime),  # or NumPy aborts
        "KMP_AFFINITY": "disabled",  # or torch's OpenMP aborts
        "WINEPATH": ";".join(map(windows_path, [home, home / "Library" / "bin"])),
        "PYTHONPATH": windows_path(site),
        "REFRL_CACHE": windows_path(folder / "cache"),
        "WANDB_ERROR_REPORTING": "false",
    }

    def wine(*command: str | Path) -> None:
        # Through pipes: under Wine, Python cannot start with a file as a standard stream.
        ended = subprocess.run(
            ["wine", *command], cwd=folder, env=environment, input=b"", capture_output=True
        )
        print((ended.stdout + ended.stderr).decode(errors="replace"), end="", flush=True)
        ended.check_returncode()

    wine("wineboot", "--init")
    wine("winecfg", "-v", "win10")
    copy_tests(folder)
    wine(home / "python.exe", "-m", "pytest", "--quiet", "--tb=short", "tests/test_smoke.py")
    # Not wandb, whose pydantic_core does not load under Wine 8.
    exercise(lambda *arguments: wine(home / "python.exe", *arguments), folder, logger="csv")


if __name__ == "__main__":
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        raise SystemExit(f"Install {' and '.join(missing)} first.")
    with tempfile.TemporaryDirectory(prefix="refrl-", ignore_cleanup_errors=True) as scratch:
        check(Path(scratch))
