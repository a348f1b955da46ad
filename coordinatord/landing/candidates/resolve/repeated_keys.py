"""Finds a key that a data file has twice only because two sides each added it."""

from __future__ import annotations

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from coordinatord.landing.candidates.resolve import containers
from coordinatord.landing.candidates.resolve.languages import Language

LANGUAGES = (Language.JSON, Language.TOML, Language.YAML)


def merge_repeats_a_key(language: Language, ours: bytes, theirs: bytes, merged: bytes) -> bool:
    def repeats(content: bytes) -> Counter[str]:
        read = {Language.JSON: _in_json, Language.TOML: _in_toml, Language.YAML: _in_yaml}[language]
        with suppress(RecursionError):
            return Counter(read(content.decode("utf-8-sig", "replace")))
        return Counter()

    return bool((found := repeats(merged)) and found - repeats(ours) - repeats(theirs))


def _repeated(keys: Iterable[str]) -> Iterator[str]:
    return (key for key, count in Counter(keys).items() for _ in range(count - 1))


def _in_json(text: str) -> list[str]:
    found: list[str] = []
    # Files such as tsconfig.json may have comments, and a comma after the last item.
    plain = "".join(token for token in containers.tokens(text) if not containers.is_comment(token))
    with suppress(ValueError):
        json.loads(
            re.sub(r",(?=\s*[}\]])", "", plain),
            object_pairs_hook=lambda pairs: found.extend(_repeated(key for key, _ in pairs)),
        )
    return found


def _in_toml(text: str) -> list[str]:
    """TOML forbids a repeated key, so the parser stops at the first one."""
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return re.findall(r"Cannot overwrite|twice|Duplicate", str(error))
    return []


def _in_yaml(text: str) -> list[str]:
    import yaml

    found: list[str] = []
    with suppress(yaml.YAMLError):
        nodes = list(yaml.compose_all(text, yaml.SafeLoader))
        # An alias refers to an earlier node, which may even be its own parent.
        seen: set[yaml.Node] = set()
        while nodes:
            if (node := nodes.pop()) in seen:
                continue
            seen.add(node)
            if isinstance(node, yaml.MappingNode):
                keys = (key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
                found += _repeated(key for key in keys if key != "<<")
                nodes += (value for _, value in node.value)
            elif isinstance(node, yaml.SequenceNode):
                nodes += node.value
    return found
