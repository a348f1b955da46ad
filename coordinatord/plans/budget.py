"""What a task and a run have used, against their limits."""

from __future__ import annotations

import math
from collections import defaultdict

import msgspec

from coordinatord.plans.plan_file import Limits

EACH_TASK = Limits(attempts=3, turns=200, seconds=3600, dollars=10)
WHOLE_RUN = Limits(seconds=12 * 3600)
# Less than this buys nothing.
_CRUMB = 0.005


class Budget:
    def __init__(self, whose: str, *layers: Limits) -> None:
        """Later layers of limits override earlier ones."""
        self._whose = whose
        self.limit: dict[str, float] = dict.fromkeys(Limits.__struct_fields__, math.inf)
        for layer in layers:
            self.limit |= {k: v for k, v in msgspec.structs.asdict(layer).items() if v}
        self.used: defaultdict[str, float] = defaultdict(float)

    def left(self, what: str) -> float:
        return self.limit[what] - self.used[what]

    def exhausted(self) -> str | None:
        """Name the first limit that has been reached."""
        what = next((what for what in self.limit if self.left(what) < _CRUMB), None)
        return what and f"The {self._whose}'s limit on {what} ({self.limit[what]:g}) is used up."
