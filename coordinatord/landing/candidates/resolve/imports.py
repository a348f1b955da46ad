"""Recognises lines that import a module, and puts two lists of them in order."""

from __future__ import annotations

import heapq
import re

from coordinatord.landing.candidates.resolve.languages import Language
from coordinatord.landing.candidates.resolve.outline import indentation

IMPORT = re.compile(
    r"\s*(import [^({]*|import .*\bfrom .*|from \S+ import [^(]*"
    r"|(pub(\(\w+\))? )?(use|using|mod) .*;|#include .*"
    r"|(const|let|var) .*= require\([^()]*\);?|require(_relative)? .*)\s*"
)
# An entry of Go's `import (...)`, or of `require (...)` in go.mod.
_LIST_ENTRY = re.compile(r"""\s*(([\w.]+ )?"[^"]+"|\S+ v\d\S*)\s*""")
_PYTHON_LIST = re.compile(r"from \S+ import \(.*")
_PYTHON_NAME = re.compile(r"\s*(\w+)( as \w+)?,\s*(#.*)?\s*")
_COMMENT = re.compile(r"\s(#|//|/\*)(?!include).*")
_QUOTED = re.compile(r"""["'](.+?)["']""")
_KEYWORDS = re.compile(r"\s*((pub\S*|import|from|use|using|mod|require|#include) +)*")
# Formatters put these first, in this order.
_FIRST = ("__future__", "self", "super", "crate")


def is_list(language: Language, parent: str) -> bool:
    """Say whether the lines inside the line `parent` each name a module."""
    return language is Language.DEPENDENCIES or parent == "import ("


def interleave(language: Language, ours: list[str], theirs: list[str], parent: str) -> list[str]:
    """Return both sides' lines: by module name if all are imports, and otherwise ours first.

    Formatters and linters want imports sorted, and would fail a merge of two sorted files that is
    not. Each side's own lines stay in their order, which may matter to the program.
    """
    if _PYTHON_LIST.fullmatch(parent) and all(map(_PYTHON_NAME.fullmatch, ours + theirs)):
        return list(heapq.merge(ours, theirs, key=_python_name_key))
    patterns = (IMPORT, _LIST_ENTRY) if is_list(language, parent) else (IMPORT,)
    is_code = language in (Language.PYTHON, Language.OTHER, Language.DEPENDENCIES)
    lines = ours + theirs
    is_one_block = len(set(map(indentation, lines))) == 1
    code = {line: _COMMENT.sub("", line) for line in lines}
    are_imports = all(any(p.fullmatch(each) for p in patterns) for each in code.values())
    if is_code and is_one_block and are_imports:
        return list(heapq.merge(ours, theirs, key=lambda line: _sort_key(language, code[line])))
    return lines


def _python_name_key(line: str) -> tuple[bool, bool, str]:
    """By default, isort and Ruff put constants first, then classes, then other names."""
    name = line.split()[0].rstrip(",")
    is_constant = name.isupper() and len(name) > 1
    return not is_constant, not name[0].isupper(), name.lower()


def _sort_key(language: Language, line: str) -> tuple[int, bool, str]:
    quoted = _QUOTED.search(line)
    name = quoted[1] if quoted else re.split(r"[\s;]", _KEYWORDS.sub("", line, count=1))[0]
    root = name.partition("::")[0]
    rank = _FIRST.index(root) if root in _FIRST else len(_FIRST)
    if language is Language.PYTHON:
        return rank, line.lstrip().startswith("from "), name.lower()
    return rank, False, name
