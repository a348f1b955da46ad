"""What a task and a run have used, against their limits."""

from __future__ import annotations

import math
from collections import defaultdict

import msgspec

from coordinatord.plans.plan_file import Limits

EACH_TASK = Limits(attempts=3, turns=200, seconds=3600, dollars=10)
WHOLE_RUN = Limits(seconds=12 * 3600)
# A limit counts as reached when less than this remains, such as half a cent.
_SMALLEST_USEFUL_AMOUNT = 0.005


class Budget:
    """Owns the limits and the usage of one task or one run: attempts, turns, seconds, dollars."""

    def __init__(self, owner: str, *layers: Limits) -> None:
        """Later layers of limits override earlier ones."""
        self._owner = owner
        self.limit: dict[str, float] = dict.fromkeys(Limits.__struct_fields__, math.inf)
        for layer in layers:
            self.limit |= {
                name: value for name, value in msgspec.structs.asdict(layer).items() if value
            }
        self.used: defaultdict[str, float] = defaultdict(float)

    def left(self, resource: str) -> float:
        return self.limit[resource] - self.used[resource]

    def exhausted(self) -> str | None:
        """Name the first limit that has been reached."""
        for resource, limit in self.limit.items():
            if self.left(resource) < _SMALLEST_USEFUL_AMOUNT:
                return f"The {self._owner}'s limit on {resource} ({limit:g}) is used up."
        return None
