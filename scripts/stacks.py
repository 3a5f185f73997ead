"""What the checks on other environments share: the wheel, its requirements, and the tests."""

import configparser
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS = ROOT / "constraints.txt"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def uv(*arguments: str | Path) -> str:
    """Unlike pip, it can choose the lowest versions, and resolve for another platform."""
    return output_of(sys.executable, "-m", "uv", "--quiet", *arguments)


def build_wheel(folder: Path) -> Path:
    """By way of the source archive, so that a file missing from either shows."""
    output_of(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("refrl-*.whl"))


def requirements(*extras: str) -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    lists = [setup["options"]["install_requires"]]
    lists += [setup["options.extras_require"][extra] for extra in extras]
    return [line for each in lists for line in each.split()]


def copy_tests(folder: Path) -> None:
    """In the checkout, `import refrl` would find the source and not what is installed."""
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("docs", "examples"):  # which are tested too
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "pyproject.toml", folder)
