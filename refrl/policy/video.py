"""Films an environment."""

import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from refrl.base.errors import InputError, import_extra

SUFFIXES = (".mp4", ".gif", ".webm", ".mkv", ".avi", ".mov")


def render(env: gymnasium.Env) -> np.ndarray:
    """One frame, or the reason why this environment or this machine gives none."""
    import_extra("imageio_ffmpeg", "video", "Video")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        frame = env.render()
    except Exception as error:
        raise InputError(
            f"Video: the environment cannot render ({type(error).__name__}: {error}). MuJoCo "
            "without a display needs EGL or OSMesa installed, and MUJOCO_GL=egl or osmesa."
        ) from error
    if not isinstance(frame, np.ndarray):
        raise InputError("Video: the environment gives no image with render_mode='rgb_array'.")
    return frame


class Video:
    def __init__(self, env: gymnasium.Env, path: Path) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"Video: {path} must end in one of {', '.join(SUFFIXES)}.")
        self._env, self._path = env, path
        self._writer: Any = None

    def add_frame(self) -> None:
        frame = render(self._env)
        if self._writer is None:
            imageio = import_extra("imageio.v2", "video", "Video")
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.touch()
            except OSError as error:
                raise InputError(f"Video: {self._path} cannot be written: {error}") from error
            fps, suffix = self._env.metadata.get("render_fps", 30), self._path.suffix.lower()
            options: dict[str, Any] = {"fps": fps, "macro_block_size": 2}
            if suffix == ".gif":
                options = {"duration": 1000 / fps, "loop": 0}
            elif suffix == ".webm":
                options["codec"] = "libvpx-vp9"
            self._writer = imageio.get_writer(self._path, **options)
        self._writer.append_data(frame)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
