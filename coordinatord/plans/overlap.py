"""Tells whether two lists of path patterns could match the same file, existing or not."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from coordinatord.config.base import Paths, floats, matcher, relative


def overlap(ours: Paths, theirs: Paths) -> bool:
    """Errs towards yes: exclusions are ignored, and [a-c] stands for any character."""
    return any(_patterns_meet(a, b) for a in ours for b in theirs if "!" not in (a[0], b[0]))


def _patterns_meet(a: str, b: str) -> bool:
    # Most pairs part within their first letters, which is quick to see.
    if not (_stem(a).startswith(_stem(b)) or _stem(b).startswith(_stem(a))):
        return False
    return (
        _meet(_parts(a), _parts(b), "**", _names_meet)
        or matcher((a,))(relative(b))
        or matcher((b,))(relative(a))
    )


@cache
def _stem(pattern: str) -> str:
    return re.split(r"/?[*?\[]", "/".join(_parts(pattern)))[0]


def _parts(pattern: str) -> list[str]:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    # A name with no extension may be a folder.
    is_file = parts and "." in parts[-1][1:] and not pattern.endswith("/")
    return ["**"] * floats(pattern) + parts + ["**"] * (not is_file)


def _names_meet(a: str, b: str) -> bool:
    a, b = (re.sub(r"\[.+?\]", "?", name) for name in (a, b))
    return _meet(a, b, "*", lambda x, y: x == y or "?" in (x, y))


def _meet(a: Sequence[str], b: Sequence[str], star: str, same: Callable[[str, str], bool]) -> bool:
    """Walk both patterns at once; `star` stands for any number of items."""
    reached = {(0, 0)}
    for i, j in product(range(len(a) + 1), range(len(b) + 1)):
        if (i, j) not in reached:
            continue
        if star in (*a[i : i + 1], *b[j : j + 1]):
            reached |= {(i + 1, j), (i, j + 1)}
        elif i < len(a) and j < len(b) and same(a[i], b[j]):
            reached.add((i + 1, j + 1))
    return (len(a), len(b)) in reached
