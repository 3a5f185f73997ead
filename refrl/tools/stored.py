"""Finds one of the policies that a run has stored: the last, the best, or a checkpoint's."""

from pathlib import Path
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram

from refrl.base.errors import InputError, say
from refrl.base.run_folder import BEST_POLICY, is_as_recorded, read_json, read_summary
from refrl.policy.load import open_program
from refrl.run.checkpoint import Checkpoints, read_checkpoint


def run_folder_of(path: Path) -> Path:
    return path.absolute().parents[1] if path.match("step_*.pt") else path


def open_stored(path: Path, best: bool) -> tuple[ExportedProgram, dict[str, Any]]:
    """`path` is a run folder, or a checkpoint in one. Also returns `policy.json`."""
    folder, name = run_folder_of(path), BEST_POLICY if best else "policy.pt2"
    if folder.is_file():
        raise InputError(f"{path} is a file. Give its run folder, or one of the checkpoints.")
    if best and folder != path:
        raise InputError("Ask for the best policy or for a checkpoint, not for both.")
    if best and not (folder / name).exists() and read_summary(folder).get("best_step") is None:
        raise InputError(
            f"{folder} has no best policy: no evaluation has been played yet, or the run is from "
            "refrl 0.1.0. The files in its checkpoints folder can be given in place of the run."
        )
    program = open_program(folder, name)
    if (folder / "summary.json").exists() and not is_as_recorded(folder / name):
        say(f"Warning: {name} is not the one that this run exported. resume={folder} renews it.")
    if folder != path:
        for key, value in _weights_in(path, program).items():
            program.state_dict[key].data.copy_(value)
    return program, read_json(folder / "policy.json")


def _weights_in(path: Path, program: ExportedProgram) -> dict[str, Tensor]:
    checkpoints = Checkpoints(run_folder_of(path))
    if not path.is_file():
        kept = ", ".join(file.name for file in checkpoints.files()) or "none"
        raise InputError(f"There is no {path}. The run has kept: {kept}")
    state = read_checkpoint(path)
    run_id = read_summary(run_folder_of(path))["id"]
    if state.get("id", run_id) != run_id:
        raise InputError(f"{path} is a checkpoint of another run.")
    if "policy" in state:
        return {f"policy.{name}": value for name, value in state["policy"].items()}
    # Format 1 does not say which weights are the policy's. Its newest checkpoint shows them.
    newest, asked, weights = _tensors(checkpoints.load() or {}), _tensors(state), {}
    for key, value in program.state_dict.items():
        if key.startswith("policy."):
            same = [k for k, v in newest.items() if v.dtype == value.dtype and v.equal(value)]
            if not same:
                raise InputError("policy.pt2 is not that of the run's newest checkpoint.")
            weights[key] = asked[same[0]]  # a network comes before its target
    return weights


def _tensors(state: dict[str, Any]) -> dict[tuple[str, str], Tensor]:
    parts = {name: part for name, part in state["parts"].items() if isinstance(part, dict)}
    return {
        (n, k): v for n, part in parts.items() for k, v in part.items() if isinstance(v, Tensor)
    }
