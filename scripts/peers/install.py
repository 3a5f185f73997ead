"""The peers, and the virtual environments that they are installed in."""

import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

from refrl.base.errors import RunError, say
from refrl.base.files import cache_dir, write_text


@dataclass(frozen=True)
class Peer:
    title: str
    requirements: tuple[str, ...]


TORCH = "torch==2.13.0"
# Gymnasium's MuJoCo tasks import imageio.
TASKS = ("gymnasium==1.4.0", "mujoco==4.2.0", "imageio")
BASELINES = (TORCH, "stable-baselines3==2.9.2", *TASKS)

PEERS = {
    "sb3": Peer(
        "SB3",
        (*BASELINES, "sb3-contrib==2.9.2", "ale-py==0.12.1", "opencv-python-headless==5.1.0.95"),
    ),
    "sbx": Peer(
        "SBX", ("sbx-rl==0.28.0", "jax==0.10.2", "flax==0.12.8", "optax==0.2.9", *BASELINES)
    ),
    "rejax": Peer("Rejax", ("rejax==0.1.3", "gymnax==0.0.9", "jax==0.10.2", "flax==0.12.8")),
    "rltools": Peer("RLtools", ("rltools[mkl]==2.2.1", "gymnasium==1.4.0")),
    "d3rlpy": Peer("d3rlpy", ("d3rlpy==2.8.1", TORCH, "minari==0.5.4", "mujoco==4.2.0", "imageio")),
    "tianshou": Peer("Tianshou", ("tianshou==2.1.0", TORCH, *TASKS)),
}


def _folder_of(side: str) -> Path:
    return cache_dir().resolve() / "peers" / side


def python_of(side: str) -> Path:
    return _folder_of(side) / "bin" / "python"


def install(side: str) -> None:
    """Make the peer's environment, unless a whole one with the same requirements is there."""
    peer, folder = PEERS[side], _folder_of(side)
    record = folder / "installed.txt"
    wanted = "\n".join([sys.version, *peer.requirements])
    if record.exists() and record.read_text(encoding="utf-8") == wanted:
        return
    say(f"Installing {peer.title} in {folder}")
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    command = [str(python_of(side)), "-m", "pip", "install", "--no-compile", *peer.requirements]
    pip = subprocess.run(command, capture_output=True, text=True)
    if pip.returncode != 0:
        raise RunError(f"pip could not install {peer.title}:\n{pip.stderr[-4000:]}")
    write_text(record, wanted)
