"""The plan runner's connection to the daemon, which keeps working when the daemon restarts."""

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
RECORD_SECONDS = 15.0
T = TypeVar("T")


class DaemonConnection:
    """Sends the plan runner's requests, and notices when the daemon has crashed or stopped."""

    def __init__(self, home: Place, restart_daemon: Callable[[], object]) -> None:
        self.home, self._restart_daemon = home, restart_daemon
        self.daemon_stopped = anyio.Event()
        """Set when the operator has stopped the daemon, and has not started it again."""
        # Each task may hold a thread for as long as it is in the queue.
        self._threads = anyio.CapacityLimiter(math.inf)

    async def call(self, op: str, worktree: str | None = None, /, **args: object) -> Json:
        while (answer := await self._send(self._place(worktree), op, args)) is None:
            await anyio.sleep_forever()  # The scheduler now cancels everything.
        return answer

    async def record(self, op: str, /, **args: object) -> None:
        """Add to the work log, even while the run is being stopped."""
        if not self.daemon_stopped.is_set():
            with anyio.move_on_after(RECORD_SECONDS, shield=True):
                await self._send(self.home, op, args)

    async def _send(self, place: Place, op: str, args: Json) -> Json | None:
        """Send a request, restarting a crashed daemon. Return None if the operator stopped it."""
        for _ in range(TRIES):
            try:
                return await self._in_thread(
                    partial(Client(place, ABSENT_SECONDS).call, op, **args)
                )
            except Error as error:
                if error.code != "no_daemon":
                    raise
            # A clean stop removes the socket file, so a remaining socket means a crash.
            if crashed := os.path.exists(self.home.socket):
                await self._in_thread(self._restart_daemon)
        if crashed:
            raise no_daemon()
        self.daemon_stopped.set()
        return None

    def _place(self, worktree: str | None) -> Place:
        with suppress(OSError):
            place = Place(worktree) if worktree else self.home
            if place.state == self.home.state:
                return place
        raise Error("no_worktree", f"The worktree {worktree} is gone.", "Run the plan again.")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
