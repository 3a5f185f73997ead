"""The user's code behind a run: the script, and the files beside it that it imports."""

import ast
import contextlib
import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

Files = dict[str, bytes]  # by the path within the folder
_IMPORTED: dict[Path, bytes] = {}  # Python imports a module once, whatever becomes of its file
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


def digest(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def meaning(source: bytes) -> str:
    """A digest that comments, docstrings and layout do not change. Nothing is run."""
    with contextlib.suppress(*UNPARSABLE):
        for node in ast.walk(tree := ast.parse(source)):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = node.body[ast.get_docstring(node) is not None :]
        source = ast.dump(tree).encode()
    return digest(source)


def _imports(source: bytes, package: Sequence[str]) -> Iterator[str]:
    with contextlib.suppress(*UNPARSABLE):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else ()
                for alias in node.names:
                    yield ".".join(filter(None, [*start, node.module, alias.name]))


def with_modules(files: Files, modules: Sequence[str], folder: Path) -> Files:
    """Adds those of the modules that lie in the folder, and what they import from there."""
    files, pending = dict(files), list(modules)
    while pending:
        parts = pending.pop().split(".")
        stems = [
            "/".join(parts[: end + 1]) for end in range(len(parts)) if parts[end].isidentifier()
        ]
        for name in (stem + ending for stem in stems for ending in (".py", "/__init__.py")):
            if parts[0] not in ("", "refrl") and name not in files and (folder / name).is_file():
                files[name] = _IMPORTED.setdefault(folder / name, (folder / name).read_bytes())
                pending += _imports(files[name], name.split("/")[:-1])
    return files


@contextlib.contextmanager
def importing_afresh(folder: Path) -> Iterator[None]:
    """What a script imports from its folder is forgotten: the next may have an edited namesake."""
    search_path, known = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        if str(folder) in sys.path and str(folder) not in search_path:
            sys.path.remove(str(folder))
        for name in sys.modules.keys() - known:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            stem = folder / name.partition(".")[0]
            if file and (Path(file).with_suffix("") == stem or stem in Path(file).parents):
                del sys.modules[name]
                _IMPORTED.pop(Path(file), None)


def read_sources(script: Path) -> Files:
    """Call this as the script is loaded: a later edit is not what runs."""
    source = script.read_bytes()
    return with_modules({script.name: source}, list(_imports(source, ())), script.parent)
