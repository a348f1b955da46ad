"""Says what kind of source a piece of evidence cites, and whether it is really there."""

from __future__ import annotations

import re
from pathlib import Path

import anyio.to_thread

from agents_shim.protocol import Json
from coordinatord.git.commands import Git
from coordinatord.system.layout import DATABASE_NAME


async def describe_source(git: Git, source: str) -> Json:
    """`found` is None for what the daemon cannot look up: a URL or a command."""
    if re.match(r"[a-z][a-z0-9+.-]*://\S+\Z", source):
        return {"source_kind": "url", "found": None}
    if cited := re.fullmatch(r"(.+?):(\d{1,9})([-:]\d+)?", source):
        found = await anyio.to_thread.run_sync(_has_line, git.folder / cited[1], int(cited[2]))
        return {"source_kind": "file", "found": found}
    if re.fullmatch(r"[0-9a-f]{7,64}", source):
        return {"source_kind": "commit", "found": bool(await git.resolve(f"{source}^{{commit}}"))}
    if await anyio.to_thread.run_sync(_has_line, git.folder / source, 1):
        return {"source_kind": "file", "found": True}
    return {"source_kind": "command", "found": None}


def _has_line(path: Path, number: int) -> bool:
    try:
        # Closing any handle on SQLite's files drops the locks that this process holds on them.
        if not path.is_file() or path.resolve().name.startswith(DATABASE_NAME):
            return False
        with path.open("rb") as lines:
            return any(at == number for at, _ in enumerate(lines, 1))
    except (OSError, ValueError):
        return False
