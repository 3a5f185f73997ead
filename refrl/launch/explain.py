"""Turns Hydra's errors into a line or two that name the key and the remedy."""

import re
from pathlib import Path

from hydra.errors import MissingConfigException, OverrideParseException

from refrl.base.errors import InputError, nearest
from refrl.base.settings import values_in


def unknown_choice(group: str, choice: str, options: list[str]) -> InputError:
    options = sorted(option for option in options if not option.startswith(("default", "refrl_")))
    remedy = " For any Gymnasium id, use env.name=ID." if group == "env" else ""
    return InputError(
        f"{group}={choice} does not exist.{nearest(choice, options)} "
        f"Choose from: {', '.join(options) or 'nothing here'}.{remedy}"
    )


def explain(error: Exception, config_file: Path) -> InputError:
    text = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.partition("/")
        if group == "hydra":
            group, _, choice = error.missing_cfg_file.rpartition("/")
        return unknown_choice(group, choice, list(error.options))
    if found := re.search(r"Could not override '([^']+)'", text):
        key, known = found[1], values_in(config_file)
        by_last_name = [other for other in known if other.endswith("." + key.rpartition(".")[2])]
        hint = nearest(key, known) or "".join(
            f" Did you mean {other}?" for other in by_last_name[:1]
        )
        return InputError(f"{key} is not a key of this script.{hint} --help lists the keys.")
    if isinstance(error, OverrideParseException):
        return InputError(
            f"Cannot read {error.override!r}. Write key=value, and a list as key=[1,2]."
        )
    if found := re.search(r"Ambiguous value for argument '([^']+)'", text):
        return InputError(
            f"{found[1]} has a comma. For a sweep add -m; for a list write [1,2]; for a large "
            "number write 1_000_000 or 1e6."
        )
    if isinstance(error, UnicodeError):
        return InputError(f"A config file in {config_file.parent} is not UTF-8. Save it as UTF-8.")
    cause = f" {error.__cause__}" if error.__cause__ else ""
    return InputError("The config is not valid: " + " ".join(f"{text}{cause}".split())[:500])
