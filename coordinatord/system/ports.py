"""Gives each worktree a range of ports that no worktree of any of the user's repositories has."""

from __future__ import annotations

import json
import os
from pathlib import Path

import filelock

from agents_shim.protocol import Error
from coordinatord.system.files import replace_file

LAST_PORT = 65535
LOCK_SECONDS = 10.0


def claim(registry: Path, owner: Path, preferred: range) -> range:
    """Return the ports of the folder `owner`, which keeps them for as long as it exists.

    It gets the preferred ones if they are free, and otherwise the next free ones above.
    """
    wish = [preferred.start, len(preferred)]
    # Each owner maps to its first port, then the start and length of the range it asked for.
    claims = _read(registry)
    if claims.get(str(owner), [])[1:] != wish:
        registry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(registry.with_suffix(".lock"), timeout=LOCK_SECONDS):
            claims = {
                folder: held
                for folder, held in _read(registry).items()
                if folder != str(owner) and os.path.isdir(folder)
            }
            claims[str(owner)] = [_first_free(preferred, claims), *wish]
            replace_file(registry, json.dumps(claims).encode(), durable=True)
    first = claims[str(owner)][0]
    return range(first, first + len(preferred))


def _read(registry: Path) -> dict[str, list[int]]:
    try:
        return dict(json.loads(registry.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _first_free(preferred: range, claims: dict[str, list[int]]) -> int:
    first = preferred.start
    for start, _, count in sorted(claims.values()):
        if start < first + len(preferred) and first < start + count:
            first = start + count
    if first + len(preferred) - 1 > LAST_PORT:
        raise Error(
            "no_ports",
            f"No {len(preferred)} ports in a row are free above {preferred.start}.",
            "Lower `first_port` or `ports` under [worktree], or run `coordinatord gc`.",
        )
    return first
