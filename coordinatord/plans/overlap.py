"""Tells whether two lists of path patterns could match the same file, existing or not."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from coordinatord.config.base import Paths
from coordinatord.system.patterns import floats, matcher, relative


def overlap(ours: Paths, theirs: Paths) -> bool:
    """Return whether the patterns may match the same file.

    This may report a false overlap: exclusions are ignored, and [a-c] matches any character.
    """
    return any(
        _patterns_overlap(left, right)
        for left in ours
        for right in theirs
        if "!" not in (left[0], right[0])
    )


def named_files(patterns: Paths) -> Paths:
    """Return the patterns that name one file, having no wildcard and not being a folder."""
    return tuple(
        pattern for pattern in patterns if _is_file(pattern) and not re.search(r"[*?\[]", pattern)
    )


def _is_file(pattern: str) -> bool:
    """A name with no extension may be a folder."""
    return "." in pattern.rpartition("/")[2][1:]


def _patterns_overlap(left: str, right: str) -> bool:
    # Most pairs already differ before their first wildcard, which is cheap to check.
    if not (
        _literal_prefix(left).startswith(_literal_prefix(right))
        or _literal_prefix(right).startswith(_literal_prefix(left))
    ):
        return False
    return (
        _sequences_overlap(_parts(left), _parts(right), "**", _names_overlap)
        or matcher((left,))(relative(right))
        or matcher((right,))(relative(left))
    )


@cache
def _literal_prefix(pattern: str) -> str:
    return re.split(r"/?[*?\[]", "/".join(_parts(pattern)))[0]


def _parts(pattern: str) -> list[str]:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if floats(pattern):
        parts.insert(0, "**")
    if not _is_file(pattern):
        parts.append("**")
    return parts


def _names_overlap(left: str, right: str) -> bool:
    left, right = (re.sub(r"\[.+?\]", "?", name) for name in (left, right))
    return _sequences_overlap(left, right, "*", lambda x, y: x == y or "?" in (x, y))


def _sequences_overlap(
    left: Sequence[str], right: Sequence[str], star: str, same: Callable[[str, str], bool]
) -> bool:
    """Return whether one sequence can match both patterns. `star` matches any number of items."""
    # (i, j) is reached when left[:i] and right[:j] can match the same items.
    reached = {(0, 0)}
    for i, j in product(range(len(left) + 1), range(len(right) + 1)):
        if (i, j) not in reached:
            continue
        if star in (*left[i : i + 1], *right[j : j + 1]):
            reached |= {(i + 1, j), (i, j + 1)}
        elif i < len(left) and j < len(right) and same(left[i], right[j]):
            reached.add((i + 1, j + 1))
    return (len(left), len(right)) in reached
