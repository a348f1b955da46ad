"""The runner's line to the daemon, which outlasts the daemon's restarts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread

from agents_shim.client import Client
from agents_shim.place import Place
from agents_shim.protocol import Error, Json

ABSENT_SECONDS = 10.0
REVIVALS = 3
PARTING_SECONDS = 15.0
T = TypeVar("T")


class Link:
    def __init__(self, home: Place, revive: Callable[[], object]) -> None:
        self.home, self._revive = home, revive
        # Each task may hold a thread for as long as it is in the queue.
        self._threads = anyio.CapacityLimiter(math.inf)

    async def call(self, op: str, worktree: str | None = None, /, **args: object) -> Json:
        """Nobody is awake to start a daemon that stays away, so this does."""
        try:
            client = Client(Place(worktree) if worktree else self.home, ABSENT_SECONDS)
        except OSError as error:
            raise Error("no_worktree", f"{error}.", "Run the plan again.") from None
        for _ in range(REVIVALS):
            try:
                return await self._aside(partial(client.call, op, **args))
            except Error as error:
                if error.code != "no_daemon":
                    raise
            await self._aside(self._revive)
        return await self._aside(partial(client.call, op, **args))

    async def record(self, op: str, /, **args: object) -> None:
        """Add to the work log, even while the run is being stopped."""
        with anyio.move_on_after(PARTING_SECONDS, shield=True):
            await self.call(op, **args)

    async def _aside(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
