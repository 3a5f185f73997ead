"""Finds the training scripts and the task presets. Imports nothing heavy."""

import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType

import yaml

from refrl.base.errors import InputError, nearest

_HERE = Path(__file__).resolve().parents[1]
_INSTALLED = (_HERE / "algorithms").is_dir()
ALGORITHMS = _HERE / "algorithms" if _INSTALLED else _HERE.parent / "sota-implementations"
CONFIGS = _HERE / "configs" if _INSTALLED else _HERE.parent / "configs"


def scripts() -> dict[str, Path]:
    """Every file of an algorithm folder that uses the `main` decorator, by name."""
    found = {
        path.stem: path
        for path in ALGORITHMS.glob("*/*.py")
        if re.search(r"^@(refrl\.)?main\(", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    return dict(sorted(found.items()))


def find_script(name: str) -> Path:
    """A shipped script by its name, or any script by its path."""
    path = Path(name).expanduser()
    if path.suffix == ".py" and path.is_file():
        return path.resolve()
    known = scripts()
    if name.lower() not in known:
        raise InputError(
            f"There is no algorithm {name}.{nearest(name, known)} Choose from: {', '.join(known)}."
        )
    return known[name.lower()]


def load_script(script: Path) -> ModuleType:
    """Import a script without running it. Like `python script.py`, it can import its neighbours."""
    spec = importlib.util.spec_from_file_location(f"refrl_script_{script.stem}", script)
    assert spec and spec.loader
    if str(script.parent) not in sys.path:
        sys.path.append(str(script.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def describe(script: Path) -> str:
    """The first line of the script's docstring."""
    return script.read_text(encoding="utf-8").partition("\n")[0].strip('"')


def task_presets() -> dict[str, str]:
    """The environment id behind each `env=NAME`."""
    files = {path.stem: path.read_bytes() for path in sorted(CONFIGS.glob("env/*.yaml"))}
    tasks = {name: yaml.safe_load(text) or {} for name, text in files.items()}
    return {name: task["name"] for name, task in tasks.items() if "name" in task}
