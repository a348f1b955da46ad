"""Removes a folder at once, and deletes its files while other work goes on."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from coordinatord.system import processes

DELETE_SECONDS = 3600.0
_PREFIX = "trash-"
# Some tools, such as Go, make their caches read-only.
_DELETE = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
log = logging.getLogger("coordinatord")


class Trash:
    """Owns the folders that wait to be deleted in one parent folder, and so on one disk."""

    def __init__(self, parent: Path, spawn: Callable[..., object]) -> None:
        self._parent, self._spawn = parent, spawn

    def throw_away(self, *folders: Path) -> None:
        if not (present := [folder for folder in folders if os.path.lexists(folder)]):
            return
        # The first folder holds the others. Making a new one would fail on a full disk.
        container = present[0].rename(self._parent / f"{_PREFIX}{os.urandom(6).hex()}")
        try:
            for folder in present[1:]:
                with suppress(FileNotFoundError):
                    folder.rename(container / os.urandom(6).hex())
        finally:
            self._spawn(_delete, container)

    def empty(self) -> None:
        """Delete what an earlier daemon did not get to."""
        for folder in self._parent.glob(f"{_PREFIX}*"):
            self._spawn(_delete, folder)


async def _delete(folder: Path) -> None:
    command = ("nice", "sh", "-c", _DELETE, str(folder))
    done = await processes.run(command, folder.parent, timeout=DELETE_SECONDS)
    if not done.ok:
        log.warning("Deleting %s %s: %s", folder, done.ending, done.tail)
