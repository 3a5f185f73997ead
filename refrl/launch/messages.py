"""What the user reads at the end of a command: errors, the result, and commands to run next."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from refrl.base.catalog import ALGORITHMS
from refrl.base.errors import InputError, Interrupted, RunError, say, shell
from refrl.base.world import world

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130


class Reported(Exception):
    """A job has failed and said why. Its arguments are the exit status and the run's status."""


def report(error: InputError | RunError) -> int:
    """Print the error, and return its exit status."""
    cause = world.first_cause(error)
    if world.leads or world.has_lost_one:
        print(f"Error: {cause}", file=sys.stderr, flush=True)
    return BAD_INPUT if isinstance(cause, InputError) else FAILED


def escape_unprintable() -> None:
    """A console may be unable to print a path's accents."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def exit_status(command: Callable[[], object]) -> int:
    escape_unprintable()
    try:
        command()
    except Reported as reported:
        return reported.args[0]
    except (InputError, RunError) as error:
        return report(error)
    except (Interrupted, KeyboardInterrupt):
        return INTERRUPTED
    except BrokenPipeError:  # as in `refrl list | head -1`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    return 0


def print_result(folder: Path, summary: dict[str, Any], scores: dict[str, float]) -> None:
    if not world.leads:
        return
    path = short(folder)
    if summary["eval_return_mean"] is not None:
        mean, std = summary["eval_return_mean"], summary["eval_return_std"]
        print(f"Score: {mean:.1f} +- {std:.1f} over {summary['eval_episodes']} episodes")
    if summary.get("best_return_mean") is not None and summary["best_step"] != summary["step"]:
        mean, std = summary["best_return_mean"], summary["best_return_std"]
        print(
            f"Best policy, of step {summary['best_step']:,}: {mean:.1f} +- {std:.1f}, played anew"
        )
    for name, value in scores.items():
        if name.startswith("held_out/") or name.endswith(("normalized_score", "success_rate")):
            print(f"{name}: {value:.4g}")
    if not summary["updates"]:
        say("Warning: the run ended before its first update, so nothing was learned.")
    print(f"Run folder: {path}")
    if summary["env"]:
        print(f"Next: {shell(*program('refrl'), 'eval', path, '--video', 'agent.mp4')}")
    sys.stdout.flush()


def train_command(script: Path, *overrides: str) -> str:
    if world.size > 1:
        here = os.getenv("LOCAL_WORLD_SIZE") == str(world.size)
        launcher = shell(*program("torchrun"), f"--nproc-per-node={world.size}")
        return f"{launcher if here else 'torchrun ...'} {shell(short(script), *overrides)}"
    if script.parent.parent == ALGORITHMS:
        return shell(*program("refrl"), "train", script.stem, *overrides)
    return shell(*program("python"), short(script), *overrides)


def short(path: Path | str) -> str:
    """Relative to the working directory, if it is inside."""
    path = Path(path).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def program(name: str) -> list[str]:
    """How to call this environment's `python` or `refrl`, whether or not it is activated."""
    here = shutil.which(name, path=os.path.dirname(sys.executable))
    if here is None:
        return [short(sys.executable)] + ([] if name == "python" else ["-m", name])
    return [name if shutil.which(name) == here else short(here)]
