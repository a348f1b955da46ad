"""Whether a file parses, for the languages that Python can read."""

from __future__ import annotations

import ast
import json
import tomllib
from xml.parsers import expat

from coordinatord.landing.candidates.resolve.languages import Language


def python_tree(text: str) -> ast.Module | None:
    try:
        # As bytes, so that a declared encoding applies.
        return ast.parse(text.encode(errors="surrogateescape"))
    except (SyntaxError, ValueError, MemoryError):
        return None


def _is_yaml(text: str) -> bool:
    import yaml

    try:
        list(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.YAMLError:
        return False
    return True


def parses(language: Language, text: str) -> bool:
    """Return True also for a language that cannot be checked."""
    try:
        match language:
            case Language.PYTHON:
                return python_tree(text) is not None
            case Language.JSON:
                json.loads(text)
            case Language.TOML:
                tomllib.loads(text)
            case Language.XML:
                expat.ParserCreate().Parse(text.encode(errors="surrogateescape"), True)
            case Language.YAML:
                return _is_yaml(text)
    except (ValueError, LookupError, expat.ExpatError):
        return False
    return True
