"""Chooses how long the prefixes are that go into the free slots."""

from __future__ import annotations

import math
from itertools import pairwise

from coordinatord.landing.planner.odds import batch_size, search_size


def spread(start: int, end: int, free: int, fault_rate: float) -> list[int]:
    """Choose prefixes of fresh work in even steps, so that no short rest needs its own run."""
    lengths = []
    for slots_left in range(free, 0, -1):
        if start < end:
            batches = round((end - start) / batch_size(fault_rate))
            start += math.ceil((end - start) / max(slots_left if fault_rate else 1, batches))
            lengths.append(start)
    return lengths


def split(points: list[int], free: int, fault_rate: float) -> list[int]:
    """Choose prefixes inside a red batch, each in the widest gap that is left."""
    lengths: list[int] = []
    for _ in range(free):
        low, high = max(pairwise(sorted([*points, *lengths])), key=lambda gap: gap[1] - gap[0])
        if high - low > 1:
            lengths.append(low + search_size(fault_rate, high - low))
    return lengths
