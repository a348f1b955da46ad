"""Undoes a shallow fetch in the repository that the operator and all tasks share.

Git keeps one shallow boundary for all worktrees. After one agent's `git fetch --depth=1`, another
agent's rebase would replay the whole history, and its amend could make a commit with no parent.
"""

from __future__ import annotations

import anyio

from coordinatord.git.clean_room import CleanRoom
from coordinatord.system.layout import Layout


class ShallowBoundary:
    """Owns the last seen state of the boundary. The one found at the start is left alone."""

    def __init__(self, layout: Layout, room: CleanRoom) -> None:
        self.file, self._room = layout.common / "shallow", room
        self._seen, self._lock = self._commits(), anyio.Lock()

    def _commits(self) -> set[bytes]:
        try:
            return set(self.file.read_bytes().split())
        except FileNotFoundError:
            return set()

    async def undo_if_moved(self) -> None:
        async with self._lock:
            if self._commits() <= self._seen:
                return
            # The boundary may be at a commit that the clean room has not fetched yet.
            await self._room.tip.refresh()
            if self.file.exists():
                await self._room.hand_out(self._room.tip.commit, options=["--unshallow"])
            self._seen = self._commits()
