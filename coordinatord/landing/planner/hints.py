"""Finds the files that a failure names. Such a hint picks a suspect, and never blames."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from coordinatord.landing.verdicts import ERROR_LINE

_PATH = re.compile(r"[\w@+./-]*\w")


def named_submissions(output: str, changed: Mapping[int, Collection[str]]) -> list[int]:
    """Return the submissions that changed a file which the output names, if they are few.

    A tool may list every file that it checks, so lines that look like errors are read first.
    """
    lines = output.splitlines()
    for part in (filter(ERROR_LINE.search, lines), lines):
        words = {word.removeprefix("./") for line in part for word in _PATH.findall(line)}
        # The output may give a path in full, or from the folder in which the tool ran.
        named = {
            ending for word in words for ending in _endings(word) if ending == word or "." in ending
        }
        partial = {word for word in words if "." in word}
        found = [
            submission
            for submission, paths in changed.items()
            if any(path in named or not partial.isdisjoint(_endings(path)) for path in paths)
        ]
        if found:
            return found if len(found) <= max(1, len(changed) // 2) else []
    return []


def _endings(path: str) -> list[str]:
    """Return a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
