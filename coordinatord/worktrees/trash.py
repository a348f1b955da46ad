"""Removes a folder at once, and deletes its files while other work goes on."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from coordinatord.core import Core
from coordinatord.system import processes

DELETE_SECONDS = 3600.0
_PREFIX = "trash-"
# Some tools, such as Go, make their caches read-only.
_DELETE = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'


def throw_away(core: Core, folder: Path, into: Path) -> None:
    """`into` is the state's folder or the worktrees', whichever is on the same disk."""
    with suppress(FileNotFoundError):
        core.spawn(_delete, core, folder.rename(into / f"{_PREFIX}{os.urandom(6).hex()}"))


def empty(core: Core) -> None:
    """Delete what an earlier daemon did not get to."""
    for parent in (core.layout.state, core.worktrees):
        for folder in parent.glob(f"{_PREFIX}*"):
            core.spawn(_delete, core, folder)


async def _delete(core: Core, folder: Path) -> None:
    command = ("nice", "sh", "-c", _DELETE, str(folder))
    done = await processes.run(command, folder.parent, timeout=DELETE_SECONDS, env=core.owned)
    if not done.ok:
        core.record("warning", f"Deleting {folder} {done.ending}.", output=done.tail)
