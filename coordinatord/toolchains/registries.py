"""Recognises the variables with which package managers find a registry and log in to it."""

from __future__ import annotations

import re
from pathlib import Path

from coordinatord.toolchains.base import Project

_OWN_VARIABLE = re.compile(
    r"(?i)(npm_config|yarn|corepack|pip|poetry|uv|cargo_registries)_(?!publish|pypi_token)"
)
# These files can refer to a variable of any name.
_SETTINGS_FILES = (".npmrc", ".yarnrc.yml", "bunfig.toml", "*requirements*.txt")


def configures_registry(variable: str, project: Project) -> bool:
    texts = [*map(project.text, project.matching(*_SETTINGS_FILES))]
    texts += map(Project(Path.home(), _SETTINGS_FILES).text, _SETTINGS_FILES)
    is_referred_to = re.compile(rf"\$\{{?{re.escape(variable)}\b").search
    return bool(_OWN_VARIABLE.match(variable)) or any(map(is_referred_to, texts))
