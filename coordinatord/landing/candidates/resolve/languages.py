"""Which rules apply to a file, judged by its name."""

from __future__ import annotations

import re
from enum import Enum, auto


class Language(Enum):
    PYTHON = auto()
    JSON = auto()
    TOML = auto()
    YAML = auto()
    XML = auto()
    INI = auto()
    PROSE = auto()
    DEPENDENCIES = auto()
    """One package on each line, with its version."""
    OTHER = auto()
    """Any other source code or list."""


_NAMES = {
    Language.PYTHON: r".*\.pyi?",
    Language.JSON: r".*\.(jsonc?|webmanifest)|\.(babel|eslint|prettier)rc",
    Language.TOML: r".*\.toml|pipfile",
    Language.YAML: r".*\.ya?ml",
    Language.XML: r".*\.(xml|svg|xsd|xslt?|plist|resx|props|csproj|xaml)",
    Language.INI: r".*\.(ini|cfg|properties)|\.(editorconfig|gitmodules|npmrc|flake8|env(\..*)?)",
    Language.DEPENDENCIES: r"(.*/)?(requirements|constraints).*\.(txt|in)|go\.mod",
    Language.PROSE: r".*\.(mdx?|markdown|rst|adoc)|(changes|changelog|history|news|readme)(\.txt)?",
}


def language_of(path: str) -> Language:
    names = (path.lower().rpartition("/")[2], path.lower())
    for language, pattern in _NAMES.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return language
    return Language.OTHER
