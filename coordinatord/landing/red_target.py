"""Watches a target that fails its own gates, since nothing announces that it has been fixed."""

from __future__ import annotations

from collections.abc import Callable

import anyio

from agents_shim.protocol import Error
from coordinatord.git.target_tip import TargetTip
from coordinatord.landing.planner import Planner
from coordinatord.system.waiting import MAX_BACKOFF_SECONDS, Backoff, Bell

# However slow the gate, at most one part in this many of the night goes to gating a red target.
RUNS_BETWEEN_RECHECKS = 5


class RedTargetWatch:
    """Owns the reason why the target is red, and the time at which it is gated again."""

    def __init__(self, planner: Planner, tip: TargetTip, wake_engine: Callable[[], None]) -> None:
        self._planner, self._tip, self._wake_engine = planner, tip, wake_engine
        self._turned_red, self._backoff = Bell(), Backoff(first=1)
        self._cause: Error | None = None
        self._run_seconds = 0.0

    @property
    def cause(self) -> Error | None:
        return self._cause if self._planner.red_step else None

    def note_red_run(self, cause: Error, seconds: float) -> None:
        self._cause, self._run_seconds = cause, seconds
        self._turned_red.ring()

    def note_green(self) -> None:
        self._backoff.reset()

    async def run(self) -> None:
        """Look for a fix from outside, and gate the target again in case the machine has healed."""
        while True:
            # The pause starts when a run on the target has ended, so that fixes get their turn.
            await self._turned_red.wait()
            longest = max(MAX_BACKOFF_SECONDS, RUNS_BETWEEN_RECHECKS * self._run_seconds)
            due = anyio.current_time() + self._backoff.next(longest)
            while self._planner.red_step and (left := due - anyio.current_time()) > 0:
                await anyio.sleep(min(MAX_BACKOFF_SECONDS, left))
                if self._planner.lineup:
                    self._tip.request_refresh()
            self._planner.wants_recheck = bool(self._planner.red_step)
            self._wake_engine()
