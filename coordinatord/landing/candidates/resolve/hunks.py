"""git's line merge, as a list of merged stretches and conflicts."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from coordinatord.git.commands import Git
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement, Versions

Part = str | Versions[str]
_MARKER_SIZE = 61
_TIMEOUT_SECONDS = 30


def lines_of(text: str) -> list[str]:
    """Split as git does. `str.splitlines` also splits at form feeds and other characters."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


async def merge(git: Git, texts: Versions[str]) -> list[Part]:
    # A heading's underline can be as long as a marker, so make the markers longer than any.
    size = _MARKER_SIZE
    while any(sign * size in text for sign in "<|=>" for text in texts):
        size *= 2
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts._asdict().items():
            Path(folder, name).write_bytes(text.encode(errors="surrogateescape"))
        # With --diff3, git leaves the lines that both insertions share inside the conflict.
        result = await git.run(
            *("merge-file", "--stdout", "--diff3", f"--marker-size={size}"),
            *("-L", "ours", "-L", "base", "-L", "theirs"),
            *(Path(folder, name) for name in ("ours", "base", "theirs")),
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    # The status is the number of conflicts, up to 127.
    if not 0 <= result.status <= 127:
        raise NeedsJudgement("git could not compare the versions")
    marked = result.stdout.decode(errors="surrogateescape")
    pieces = re.split(rf"(?m)^[<|=>]{{{size}}}(?: ours| base| theirs)?\r?\n", marked)
    if len(pieces) % 4 != 1:
        raise NeedsJudgement("a line of the file looks like a conflict marker")
    parts: list[Part] = [pieces[0]]
    for at in range(1, len(pieces), 4):
        ours, base, theirs, after = pieces[at : at + 4]
        parts += [Versions(base, ours, theirs), after]
    return parts
