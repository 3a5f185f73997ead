"""The rules of the layout, as docs/architecture.md states them."""

import ast
import configparser
import graphlib
import re

import pytest

import refrl
from tests.conftest import ROOT
from tests.harness import SCRIPTS, each_script, finish, launch

PACKAGE = ROOT / "refrl"
# Each imports only those before it.
LAYERS = [
    "base",
    "utils",
    "accelerate",
    "envs",
    "datasets",
    "replay",
    "policy",
    "run",
    "launch",
    "job",
    "tools",
    "cli",
    "__main__",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(path):
    """Wherever they stand: lazy and typing imports count."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


GRAPH = {
    module: {
        name if name in MODULES else name.rpartition(".")[0]
        for name in imports_of(path)
        if name.partition(".")[0] == "refrl"
    }
    for module, path in MODULES.items()
}


def test_a_package_imports_only_those_below_it_and_utils_none():
    for module in GRAPH.keys() - {"refrl"}:
        ours = module.split(".")[1]
        allowed = [ours] if ours == "utils" else LAYERS[: LAYERS.index(ours) + 1]
        for other in GRAPH[module]:
            assert other != "refrl" and other.split(".")[1] in allowed, f"{module} imports {other}"


def test_no_files_import_each_other_in_a_circle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == MODULES.keys()


def test_importing_a_package_needs_no_torch(tmp_path):
    packages = [module for module, path in MODULES.items() if path.name == "__init__.py"]
    code = f"import sys, {', '.join(packages)}; assert 'torch' not in sys.modules"
    finish(launch("-c", code, cwd=tmp_path))


def test_the_product_mocks_nothing_and_uses_nothing_private_of_hydras():
    names = [name for path in MODULES.values() for name in imports_of(path)]
    assert not [name for name in names if re.match(r"unittest|hydra\..*\b_", name)]


def test_every_package_is_installed():
    packages = {module for module, path in MODULES.items() if path.name == "__init__.py"}
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg", encoding="utf-8")
    assert packages <= set(setup["options"]["packages"].split())


@each_script(goals=True)
def test_a_script_uses_only_public_names_and_no_other_script(script):
    assert set(re.findall(r"refrl\.(\w+)", script.source)) <= set(refrl.__all__)
    assert not re.search(r"\b(run|env|replay|collector)\._", script.source)
    assert not any(name.startswith("refrl.") or name in SCRIPTS for name in imports_of(script.path))


@pytest.mark.parametrize("name", refrl.__all__)
def test_a_public_name_exists_and_is_documented(name):
    assert getattr(refrl, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
