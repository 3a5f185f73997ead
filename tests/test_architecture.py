"""The rules of the layout, as docs/architecture.md states them."""

import ast
import re

import pytest

import refrl
from tests.conftest import ROOT
from tests.harness import SCRIPTS, each_script

LAYERS = [  # the first has no torch
    "errors files seeding catalog console rundir config signals progress report d4rl_scale",
    "spaces runtime randomness transfer batches normalize optim networks advantage densify "
    "accelerate",
    "video metrics loggers checkpoint tracking",
    "envs datasets replay policy",
    "acting collector evaluate",
    "journal scoring run",
    "job entry sweep cli __main__",
]
LAYER = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
MODULES = [
    path for path in (ROOT / "refrl").rglob("*.py") if path != ROOT / "refrl" / "__init__.py"
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_only_downward():
    for path in MODULES:
        level = LAYER[path.relative_to(ROOT / "refrl").parts[0].removesuffix(".py")]
        for name in imports_of(path):
            package, _, rest = name.partition(".")
            assert package != "refrl" or LAYER[rest.split(".")[0]] <= level, (
                f"{path} imports {name}"
            )
            assert level > 0 or package not in ("torch", "torchrl", "tensordict"), path


@each_script()
def test_a_script_uses_only_public_names_and_no_other_script(script):
    assert set(re.findall(r"refrl\.(\w+)", script.source)) <= set(refrl.__all__)
    assert not re.search(r"\b(run|env|replay|collector)\._", script.source)
    assert not any(name.startswith("refrl.") or name in SCRIPTS for name in imports_of(script.path))


@pytest.mark.parametrize("name", refrl.__all__)
def test_a_public_name_exists_and_is_documented(name):
    assert getattr(refrl, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
