"""The marks in a commit message that tell a forge not to run its CI."""

from __future__ import annotations

import re

SKIP_MARK = "[skip ci]"
_MARKS = re.compile(
    r"(?im)[ \t]*(\[(skip[ -]ci|ci[ -]skip|no ci|skip actions|actions skip)\]|^skip-checks: *true$)"
)


def has_skip_mark(message: str) -> bool:
    return bool(_MARKS.search(message))


def without_skip_marks(message: str) -> str:
    return _MARKS.sub("", message)
