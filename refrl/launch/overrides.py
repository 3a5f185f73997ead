"""Rewrites a command line so that Hydra takes what people naturally type."""

import os
import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from refrl.base.errors import InputError, import_extra
from refrl.base.settings import key_of, matches

FOLDERS = ("resume", "hydra.run.dir", "hydra.sweep.dir")
TEXTS = (
    "init_from",
    "dataset",
    "replay_buffer.scratch_dir",
    "logger.project",
    "logger.group",
    "logger.label",
)
LAUNCHERS = {"joblib": "joblib", "submitit_slurm": "slurm", "submitit_local": "slurm", "ray": "ray"}
NO_CHOICE = "none"  # Hydra takes no null for a group, but an optional group may name no file


def tuned_group(config_name: str) -> str:
    """`config.yaml` goes with `tuned/`, and `discrete_config.yaml` with `discrete_tuned/`."""
    prefix = config_name.removesuffix("config")
    return "tuned" if prefix == config_name else f"{prefix}tuned"


def quote(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (m[2] and "\\'"), text) + "'"


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _located(key: str, text: str) -> str:
    """A dataset's path in full, so that the run resumes from any directory."""
    path = os.path.expanduser(text)
    return os.path.abspath(path) if key == "dataset" and os.path.exists(path) else text


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def asks_for_sweep(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))


def rewrite(arguments: list[str], config_name: str) -> list[str]:
    is_sweep = asks_for_sweep(arguments)
    rewritten = [_rewrite(argument, config_name, is_sweep) for argument in arguments]
    given = {key_of(argument): argument.partition("=")[2] for argument in rewritten}
    if "hydra/launcher" in given and not is_sweep:
        raise InputError("hydra/launcher applies to sweeps only. Add -m, even for a single job.")
    if "hydra/sweeper" in given and not is_sweep:
        raise InputError("hydra/sweeper applies to sweeps only. Add -m.")
    if is_sweep and "hydra.run.dir" in given:
        raise InputError("A sweep's folder is named by hydra.sweep.dir, not hydra.run.dir.")
    if given.get("resume", "null") != "null":
        if is_sweep:
            raise InputError(
                "resume= continues one run. To continue a sweep, repeat its command with "
                "hydra.sweep.dir set to its folder."
            )
        if given.get("hydra.run.dir", given["resume"]) != given["resume"]:
            raise InputError(
                "resume= continues in the run's own folder, so drop hydra.run.dir. To start a new "
                "run from its weights, use init_from=."
            )
        if not Path(_unquote(given["resume"]).replace("\\'", "'")).is_dir():
            raise InputError(f"resume={given['resume']}: there is no such folder.")
        rewritten.insert(0, f"hydra.run.dir={given['resume']}")
    return rewritten


def _rewrite(override: str, config_name: str, is_sweep: bool) -> str:
    left, equals, value = override.partition("=")
    if not equals or override[0] == "-":
        return override
    key = key_of(override)
    if key in ("tuned", "preset"):
        group = tuned_group(config_name) if key == "tuned" else key
        return f"{group}={re.sub(r'(?i)(?<![^,])(null|none)(?![^,])', NO_CHOICE, value)}"
    if key == "hydra/launcher" and value in LAUNCHERS:
        import_extra(
            f"hydra_plugins.hydra_{value.partition('_')[0]}_launcher", LAUNCHERS[value], override
        )
        return f"{key}=refrl_{value}"  # the launcher, with values that suit long runs
    if key == "hydra/sweeper" and value == "optuna":
        import_extra("optuna", "optuna", override)
        return f"{key}=refrl_optuna"
    if matches(key, ["env.wrappers", "env.kwargs"]) and not _parses(override):
        value = re.sub(r",?\)", "]", value.replace("(", "["))  # tuples, as in Python
        override = f"{left}={value}"
    if (
        key in ("env.wrappers", "env.info_keys")
        and value[:1] not in "[$"
        and value not in ("null", "None")
    ):
        return f"{left}={value}" if is_sweep else f"{left}=[{value}]"
    if matches(key, ["env.kwargs"]) and left == key:
        left = f"++{key}"
    if value in ("null", "None"):
        if key == "env":
            raise InputError("env=null names no task preset. For no simulator, use env.name=null.")
        return f"{left}=null"
    if key in FOLDERS and "${" not in value:
        return f"{left}={quote(os.path.abspath(os.path.expanduser(_unquote(value))))}"
    if key in TEXTS or not (_parses(override) or value[:1] in "[{"):
        parts = value.split(",") if is_sweep else [value]
        value = ",".join(
            part if part == "null" else quote(_located(key, _unquote(part))) for part in parts
        )
    return f"{left}={value}"
