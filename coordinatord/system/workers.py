"""The daemon's background work, and the warnings that `status` shows about it."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator

import anyio
from anyio.abc import TaskGroup

from agents_shim.protocol import Error
from coordinatord.system.failures import as_error
from coordinatord.system.waiting import Backoff

# A restarted worker counts as healthy once it has run for this long.
HEALTHY_SECONDS = 600.0
log = logging.getLogger("coordinatord")


class Warnings:
    """Owns the list of ways in which the daemon is running with less than it should."""

    def __init__(self) -> None:
        self._by_source: dict[str, Error] = {}

    def __iter__(self) -> Iterator[Error]:
        return iter(self._by_source.values())

    def set(self, source: str, warning: Error | None) -> None:
        """Show one source's warning, or withdraw it with None."""
        self._by_source.pop(source, None)
        if warning:
            self._by_source[source] = warning


class Workers:
    """Owns every task that runs beside the requests. None of them can fail unnoticed."""

    def __init__(self, group: TaskGroup, warnings: Warnings) -> None:
        self._group, self._warnings = group, warnings

    def spawn(self, work: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run something once. If it fails, `status` says so until the same work succeeds."""

        async def run_once() -> None:
            name = work.__qualname__
            try:
                await work(*args)
                self._warnings.set(name, None)
            except Exception as failure:
                self._report(name, f"The background step {name} failed", failure)

        self._group.start_soon(run_once)

    def keep_running(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run a worker until it returns, and restart it each time that it raises."""

        async def withdraw_warning_later() -> None:
            await anyio.sleep(HEALTHY_SECONDS)
            self._warnings.set(name, None)

        async def supervise() -> None:
            backoff = Backoff()
            while True:
                try:
                    async with anyio.create_task_group() as group:
                        group.start_soon(withdraw_warning_later)
                        await work()
                        group.cancel_scope.cancel()
                    return
                except Exception as failure:
                    self._report(name, f"The {name} failed and was restarted", failure)
                await anyio.sleep(backoff.next())

        self._group.start_soon(supervise)

    def _report(self, source: str, what_happened: str, failure: Exception) -> None:
        error = as_error(failure)
        log.error("%s: %s", what_happened, error.message)
        self._warnings.set(
            source, Error("worker_failed", f"{what_happened}: {error.message}", error.next)
        )
