"""Finding the lines of a file that answer a query."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping

from coordinatord.search import words

MARGIN = 3
MOST_RANGES = 3
_MAX_TERMS = 8
_MAX_CANDIDATE_LINES = 12
_LINE_CHARACTERS = 2000


class Passages:
    """Owns one file's lines, and knows which of them match a query best."""

    def __init__(self, text: str, weights: Mapping[str, float]) -> None:
        """`weights` maps each query term that occurs in the text to its weight."""
        # Only a line feed ends a line, as in git and in editors.
        text = words.normal(text).removesuffix("\n")
        self._lines, folded = text.split("\n"), text.casefold().split("\n")
        # Splitting every line into terms is too slow, so first pick candidates by substring.
        rough: dict[int, float] = {}
        for term in heapq.nlargest(_MAX_TERMS, weights, key=weights.__getitem__):
            for index in [index for index, line in enumerate(folded) if term in line]:
                rough[index] = rough.get(index, 0) + weights[term]
        candidates = heapq.nlargest(_MAX_CANDIDATE_LINES, rough, key=rough.__getitem__)
        exact = {
            index: sum(weights.get(term, 0) for term in self._line_terms(index))
            for index in candidates
        }
        ranked = sorted(candidates, key=lambda index: -exact[index])
        self._best_lines = [index for index in ranked if exact[index] >= exact[ranked[0]] / 2]

    def _line_terms(self, index: int) -> Counter[str]:
        return words.count(self._lines[index][:_LINE_CHARACTERS])

    def vocabulary(self) -> Counter[str]:
        """Count, for each term, how many of the best lines contain it."""
        return Counter(term for index in self._best_lines for term in self._line_terms(index))

    def ranges(self) -> list[list[int]]:
        """Return 1-based line ranges around the best lines, or the file's start if none match."""
        ranges: list[list[int]] = []
        for index in sorted(self._best_lines[:MOST_RANGES]) or [MARGIN]:
            first, last = max(index + 1 - MARGIN, 1), min(index + 1 + MARGIN, len(self._lines))
            if ranges and first <= ranges[-1][1] + 1:
                ranges[-1][1] = last
            else:
                ranges.append([first, last])
        return ranges
