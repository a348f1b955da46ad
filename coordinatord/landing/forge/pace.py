"""Decides how soon to ask a forge again."""

from __future__ import annotations

import anyio

SHORTEST_SECONDS, LONGEST_SECONDS = 0.5, 60.0
# A pause is this share of the time since the start, or of the time to or from the usual end.
SHARE = 0.25


class Pace:
    """Asks often just after the start and around the usual end, and seldom in between."""

    def __init__(self, usual_seconds: float | None = None) -> None:
        self._usual, self._began = usual_seconds or 0.0, anyio.current_time()

    @property
    def elapsed(self) -> float:
        return anyio.current_time() - self._began

    @property
    def pause(self) -> float:
        distance = min(self.elapsed, abs(self._usual - self.elapsed))
        return min(LONGEST_SECONDS, max(SHORTEST_SECONDS, SHARE * distance))
