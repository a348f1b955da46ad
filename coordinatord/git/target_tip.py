"""What is known of the target's newest commit, for every part that needs it."""

from __future__ import annotations

import math

import anyio

from coordinatord.system.waiting import Bell, Signal

REFRESH_SECONDS = 5.0
RECENT_SECONDS = 1.0
# A target that did not answer last time gets only this long, so that callers stay quick.
UNREACHABLE_SECONDS = 1.0


class TargetTip:
    """Owns the last known tip. Anyone may ask for a refresh, and the publisher carries it out."""

    def __init__(self) -> None:
        self.commit = ""
        self.moved = Signal()
        self.outside_moves = 0
        """How often someone other than the queue has moved the target."""
        self.is_reachable = True
        self.is_being_pushed = False
        self.refreshed = Signal()
        self._seen_at = -math.inf
        self._wanted = Bell()
        # Requests are numbered, since a fetch that began before a request does not answer it.
        self._last_request = self._last_answered = 0

    def move_to(self, commit: str) -> None:
        self.commit, self._seen_at = commit, anyio.current_time()
        self.moved.notify()
        self.refreshed.notify()

    def request_refresh(self) -> None:
        self._last_request += 1
        self._wanted.ring()

    async def refresh(self, seconds: float = REFRESH_SECONDS) -> bool:
        """Fetch the tip. Return False if it may be stale."""
        self.request_refresh()
        request = self._last_request
        with anyio.move_on_after(
            seconds if self.is_reachable else min(seconds, UNREACHABLE_SECONDS)
        ):
            while self._last_answered < request:
                await self.refreshed.wait()
        return self._last_answered >= request and self.is_reachable

    async def refresh_if_old(self) -> None:
        """Wait for at most one call to the remote. A fetch or a push that is under way will do."""
        is_recent = anyio.current_time() - self._seen_at < RECENT_SECONDS
        if is_recent or self.is_being_pushed or not self.is_reachable:
            return
        self.request_refresh()
        with anyio.move_on_after(REFRESH_SECONDS):
            await self.refreshed.wait()

    async def wait_for_request(self, timeout: float | None) -> None:
        await self._wanted.wait(timeout)

    @property
    def last_request(self) -> int:
        return self._last_request

    def answer(self, request: int) -> None:
        """Record that a fetch has ended. It answers all requests up to the number `request`."""
        self._last_answered = request
        if self.is_reachable:
            self._seen_at = anyio.current_time()
        self.refreshed.notify()
