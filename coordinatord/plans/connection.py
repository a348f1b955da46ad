"""The runner's line to the daemon, which outlasts the daemon's restarts."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread

from agents_shim.client import Client, no_daemon
from agents_shim.place import Place
from agents_shim.protocol import Error, Json

ABSENT_SECONDS = 10.0
TRIES = 6
PARTING_SECONDS = 15.0
T = TypeVar("T")


class DaemonConnection:
    def __init__(self, home: Place, revive: Callable[[], object]) -> None:
        self.home, self._revive = home, revive
        self.dismissed = anyio.Event()
        """Set when the operator has stopped the daemon, and has not started it again."""
        # Each task may hold a thread for as long as it is in the queue.
        self._threads = anyio.CapacityLimiter(math.inf)

    async def call(self, op: str, worktree: str | None = None, /, **args: object) -> Json:
        while (answer := await self._send(self._place(worktree), op, args)) is None:
            await anyio.sleep_forever()  # The manager now cancels everything.
        return answer

    async def record(self, op: str, /, **args: object) -> None:
        """Add to the work log, even while the run is being stopped."""
        if not self.dismissed.is_set():
            with anyio.move_on_after(PARTING_SECONDS, shield=True):
                await self._send(self.home, op, args)

    async def _send(self, place: Place, op: str, args: Json) -> Json | None:
        """Nobody is awake to start a daemon that has crashed, so this does."""
        for _ in range(TRIES):
            try:
                return await self._aside(partial(Client(place, ABSENT_SECONDS).call, op, **args))
            except Error as error:
                if error.code != "no_daemon":
                    raise
            # A daemon that is stopped takes its socket away; one that crashes cannot.
            if crashed := os.path.exists(self.home.socket):
                await self._aside(self._revive)
        if crashed:
            raise no_daemon()
        self.dismissed.set()
        return None

    def _place(self, worktree: str | None) -> Place:
        with suppress(OSError):
            if (place := Place(worktree) if worktree else self.home).state == self.home.state:
                return place
        raise Error("no_worktree", f"The worktree {worktree} is gone.", "Run the plan again.")

    async def _aside(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
