"""Asks git which names a change to the ignore files would stop ignoring."""

from __future__ import annotations

import posixpath
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from coordinatord.git.commands import Git, terminated
from coordinatord.landing.change import ProposedChange


async def no_longer_ignored(git: Git, change: ProposedChange, names: Collection[str]) -> list[str]:
    files = list({str(f / ".gitignore") for name in names for f in PurePosixPath(name).parents})
    if change.changes.keys().isdisjoint(files):
        return []
    before = dict(zip(files, await git.read([f"{change.base}:{f}" for f in files]), strict=True))
    after = before | {f: await change.read_new(git, f) for f in files if f in change.changes}
    return sorted(await _ignored(git, before, names) - await _ignored(git, after, names))


async def _ignored(git: Git, files: Mapping[str, bytes | None], names: Collection[str]) -> set[str]:
    """Each name is asked about as a folder, since a rule for a file matches a folder too."""
    with tempfile.TemporaryDirectory(prefix="coord-ignore-") as folder:
        for name, content in files.items():
            Path(folder, posixpath.dirname(name)).mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content or b"")
        for name in names:
            Path(folder, name).mkdir(parents=True, exist_ok=True)
        answer = await git.run(
            *("-C", folder, "--work-tree=.", "check-ignore", "--no-index", "-z", "--stdin"),
            stdin=terminated(names),
            check=False,
        )
    return set(answer.fields)
