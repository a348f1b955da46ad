"""Ways to wait without polling."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

MAX_BACKOFF_SECONDS = 15.0
T = TypeVar("T")


class Signal:
    """Wakes everyone who is waiting now. Each of them then checks the state again."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()


class Bell:
    """Wakes one worker, and is not missed if it rings while the worker is busy."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def ring(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> bool:
        with anyio.move_on_after(timeout):
            await self._event.wait()
        if rang := self._event.is_set():
            self._event = anyio.Event()
        return rang


class Backoff:
    def __init__(self, first: float = 0.5) -> None:
        self._first, self.failures = first, 0

    def next(self, most: float = MAX_BACKOFF_SECONDS) -> float:
        self.failures += 1
        return min(most, self._first * 2.0 ** min(self.failures - 1, 30))

    def reset(self) -> None:
        self.failures = 0


async def first_of(*rivals: Callable[[], Awaitable[object]]) -> None:
    """Run these side by side until one of them returns."""

    async def race(rival: Callable[[], Awaitable[object]]) -> None:
        await rival()
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for rival in rivals:
            group.start_soon(race, rival)


async def unstoppable(work: Awaitable[T]) -> T:
    """Complete this even at shutdown, since stopping would leave someone's files half-changed."""
    with anyio.CancelScope(shield=True):
        return await work
    raise AssertionError("nothing cancels this scope")
