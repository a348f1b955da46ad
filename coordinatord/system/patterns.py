"""The one dialect of path patterns: that of .gitignore, except that a plain name is anchored."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache


def relative(path: str) -> str:
    """Remove any leading slash or `./`."""
    return re.sub(r"^(\.?/)+", "", path)


def floats(pattern: str) -> bool:
    """Say whether a pattern matches at any depth, as `*.json` does."""
    return bool(re.fullmatch(r"[^/]*[*?][^/]*/?", pattern))


def fixed_start(pattern: str) -> str:
    """Return the text with which every path that the pattern matches begins."""
    return re.split(r"[*?\[\\]", relative(pattern))[0]


@lru_cache(maxsize=256)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Return a function that says whether a path matches. A folder's path ends with a slash."""
    from pathspec import GitIgnoreSpec

    def anchored(pattern: str) -> str:
        sign, rest = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        return sign + (rest if floats(rest) else f"/{relative(rest) or '**'}")

    return GitIgnoreSpec.from_lines(map(anchored, patterns)).match_file
