"""Hydra misses `# @package` after a comment, a `---` or Windows' byte-order mark. This finds it."""

import re
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin

from refrl.base.settings import refuse_huge_yaml

_sources: Any = Plugins.instance().discover(ConfigSource)
Files: Any = next(source for source in _sources if source.scheme() == "file")


class ScriptFolder(Files):
    @staticmethod
    def scheme() -> str:
        return "folder"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, config_path.removesuffix(".yaml") + ".yaml")
        refuse_huge_yaml(file)
        result = super().load_config(config_path)
        found = re.search(r"^\s*#\s*@package[ \t]+(\S+)", file.read_text("utf-8-sig"), re.MULTILINE)
        result.header["package"] = found and found[1]
        return result


class ReadAsScriptFolder(SearchPathPlugin):
    def manipulate_search_path(self, search_path: Any) -> None:
        for entry in search_path.get_path():
            if entry.provider == "main" and "://" not in entry.path:
                entry.path = f"folder://{entry.path}"


PLUGINS = (ScriptFolder, ReadAsScriptFolder)
