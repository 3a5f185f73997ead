"""A run's folder: its lock, its summary and the record of what ran. Needs no torch."""

import contextlib
import importlib.metadata
import json
import platform
import shutil
import subprocess
import uuid
from pathlib import Path
from typing import Any

import filelock
from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError
from refrl.base.files import replacing, write_text
from refrl.base.settings import read_yaml
from refrl.base.sources import Files, digest
from refrl.base.world import world

FORMAT = 2
BEST_POLICY = "policy_best.pt2"
POLICY_FILES = ("policy.pt2", BEST_POLICY, "policy.json")
OUTPUTS = ("checkpoints", *POLICY_FILES, "metrics.csv", "tensorboard", "wandb")
AS_IT_RAN = ".config.yaml"  # people edit config.yaml; format 1 has only that
PACKAGES = ("refrl", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "ale-py", "numpy")


def refuse_newer_format(content: dict[str, Any], path: Path) -> None:
    if content["format"] > FORMAT:
        raise InputError(f"{path}: written by a newer refrl (format {content['format']})")


def read_json(path: Path) -> dict[str, Any]:
    """One of the run's JSON files, in a format that this release understands."""
    try:
        content = json.loads(path.read_bytes())
        refuse_newer_format(content, path)
    except FileNotFoundError:
        raise InputError(f"{path.parent} is not a run folder: it has no {path.name}.") from None
    except (KeyError, TypeError):
        raise InputError(f"{path}: not written by refrl") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    return content


def read_summary(folder: Path) -> dict[str, Any]:
    return read_json(folder / "summary.json")


def is_as_recorded(path: Path) -> bool:
    """False only if the file is there, and the summary has another digest for it."""
    recorded = dict(read_summary(path.parent).get("sha256") or {}).get(path.name)
    return not (recorded and path.is_file()) or digest(path.read_bytes()) == recorded


def config_file(folder: Path) -> Path:
    if (folder / AS_IT_RAN).exists():
        return folder / AS_IT_RAN
    if not is_as_recorded(path := folder / "config.yaml"):
        raise InputError(f"{path} was edited, and {AS_IT_RAN} is gone. Restore either.")
    return path


def read_config(folder: Path) -> DictConfig:
    return DictConfig(read_yaml(config_file(folder)))


def code_versions(summary: dict[str, Any]) -> list[dict[str, str]]:
    """The digests of the files, for each version of the code that has run."""
    imports = summary.get("imports_sha256", {})
    return [
        {str(summary.get("script")): script, **imports.get(str(number), {})}
        for number, script in enumerate(summary["script_sha256"])
    ]


def copy_of(name: str, version: int) -> str:
    return f"{name.removesuffix('.py')}.{version}.py" if version else name


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _commit(folder: Path) -> str | None:
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        described = subprocess.run(command, capture_output=True, timeout=10).stdout
        return described.decode().strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None


class RunFolder:
    """Locked while it is open. The system drops the lock of a process that dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary: dict[str, Any] = {}
        self.is_new = True
        self._copies: list[str] = []
        self._lock = filelock.FileLock(path / ".lock", timeout=0)

    def __enter__(self) -> "RunFolder":
        has_summary = (self.path / "summary.json").exists()
        names = ("config.yaml", "metrics.csv", "policy.pt2", "checkpoints/step_*.pt")
        taken = [file.relative_to(self.path) for name in names for file in self.path.glob(name)]
        if taken and not has_summary:
            raise InputError(
                f"{self.path} holds a {taken[0]} but no summary.json, so it is not a run. "
                "Restore that file, or choose another hydra.run.dir."
            )
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{self.path} is in use by a run that is still going.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error}") from error
        try:
            if (self.path / "summary.json").exists():
                self.summary = read_summary(self.path)
            self.is_new = not (self.path / "config.yaml").exists()
            # With no steps, a kill came between the two files, and nothing is lost.
            if self.is_new and (taken or self.summary.get("step")):
                raise InputError(f"{self.path} holds a run that has lost its config.yaml.")
        except InputError:
            self._lock.release()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()
        if {file.name for file in self.path.iterdir()} <= {".lock"}:
            with contextlib.suppress(OSError):
                (self.path / ".lock").unlink(missing_ok=True)
                self.path.rmdir()

    def create(self, cfg: DictConfig, script: Path, code: Files, choices: dict[str, Any]) -> None:
        self._outputs = [name for name in OUTPUTS if not (self.path / name).exists()]
        self.summary = {"format": FORMAT, "status": "running", "id": uuid.uuid4().hex[:12]}
        self.summary.update(
            algorithm=script.stem,
            env=cfg.env.name,
            dataset=cfg.get("dataset"),
            seed=cfg.seed,
            step=0,
            frames=0,
            updates=0,
            eval_return_mean=None,
            eval_return_std=None,
            seconds=0.0,
            compiled=False,
            processes=world.size,
            choices=choices,
            script=script.name,
            script_sha256=[],
            imports_sha256={},
            versions=_versions(),
            commit=_commit(script.parent),
        )
        try:
            self.record(cfg, code)
        except OSError as error:
            self.discard()
            raise InputError(f"{self.path} cannot be written: {error}") from error

    def discard(self) -> None:
        """Take back `create`, so that the corrected command finds the folder free."""
        for name in (*self._outputs, "config.yaml", AS_IT_RAN, *self._copies[::-1], "summary.json"):
            path = self.path / name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def edited_files(self, code: Files) -> list[str]:
        """Those that differ from the code that ran last. Format 1 knows only of the script."""
        versions = code_versions(self.summary)
        last = versions[-1] if versions else {}
        known = "imports_sha256" in self.summary
        return [n for n in code if last.get(n) != digest(code[n]) and (known or n in last)]

    def record(self, cfg: DictConfig, code: Files) -> None:
        """Keep the config, and every version of the code that has run here."""
        if self.edited_files(code):
            scripts = self.summary["script_sha256"]
            for name, source in code.items():
                self._keep(Path(copy_of(name, len(scripts))), source)
            digests = {name: digest(source) for name, source in code.items()}
            script = digests.pop(self.summary["script"])
            imports = self.summary.get("imports_sha256", {}) | {str(len(scripts)): digests}
            self.update(script_sha256=[*scripts, script], imports_sha256=imports)
        text = OmegaConf.to_yaml(cfg)
        for name in ("config.yaml", AS_IT_RAN):
            write_text(self.path / name, text)
        self.update(sha256=self.digests("config.yaml"))

    def digests(self, *names: str) -> dict[str, str]:
        files = (self.path / name for name in names)
        return {file.name: digest(file.read_bytes()) for file in files if file.exists()}

    def _keep(self, name: Path, source: bytes) -> None:
        self._copies += [
            str(p) for p in (*name.parents[::-1], name) if not (self.path / p).exists()
        ]
        if not (copy := self.path / name).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as file:
                file.write(source)

    def update(self, **fields: Any) -> None:
        self.summary.update(fields, format=FORMAT)
        write_text(self.path / "summary.json", json.dumps(self.summary, indent=2) + "\n")


class Borrowed(RunFolder):
    """The folder as the other processes of a run have it: the first alone locks and writes it."""

    def __init__(self, path: Path, summary: dict[str, Any]) -> None:
        self.path, self.summary, self.is_new = path, summary, False
        if not (path / "summary.json").exists() or read_summary(path)["id"] != summary["id"]:
            raise InputError(
                f"{path} is not the first process's run folder. Set hydra.run.dir to a place that "
                "all machines share."
            )

    def record(self, cfg: DictConfig, code: Files) -> None:
        pass

    def update(self, **fields: Any) -> None:
        self.summary.update(fields)
