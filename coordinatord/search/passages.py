"""Finding the lines of a file that answer a query."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping

from coordinatord.search import words

MARGIN = 3
MOST_RANGES = 3
_TERMS = 8
_CANDIDATES = 12
_LINE_CHARACTERS = 2000


class Passages:
    def __init__(self, text: str, weights: Mapping[str, float]) -> None:
        """`weights` holds the query's terms that are in the text."""
        # Only a line feed ends a line, as in git and in editors.
        text = words.normal(text).removesuffix("\n")
        self._lines, folded = text.split("\n"), text.casefold().split("\n")
        # Splitting every line into terms is too slow, so substrings pick the candidates.
        rough: dict[int, float] = {}
        for term in heapq.nlargest(_TERMS, weights, key=weights.__getitem__):
            for at in [at for at, line in enumerate(folded) if term in line]:
                rough[at] = rough.get(at, 0) + weights[term]
        candidates = heapq.nlargest(_CANDIDATES, rough, key=rough.__getitem__)
        exact = {at: sum(weights.get(term, 0) for term in self._terms(at)) for at in candidates}
        ranked = sorted(candidates, key=lambda at: -exact[at])
        self._best = [at for at in ranked if exact[at] >= exact[ranked[0]] / 2]

    def _terms(self, at: int) -> Counter[str]:
        return words.count(self._lines[at][:_LINE_CHARACTERS])

    def vocabulary(self) -> Counter[str]:
        """Count on how many of the best lines each term stands."""
        return Counter(term for at in self._best for term in self._terms(at))

    def ranges(self) -> list[list[int]]:
        """Return the best lines with their margins, counted from 1; failing those, the start."""
        ranges: list[list[int]] = []
        for at in sorted(self._best[:MOST_RANGES]) or [MARGIN]:
            first, last = max(at + 1 - MARGIN, 1), min(at + 1 + MARGIN, len(self._lines))
            if ranges and first <= ranges[-1][1] + 1:
                ranges[-1][1] = last
            else:
                ranges.append([first, last])
        return ranges
