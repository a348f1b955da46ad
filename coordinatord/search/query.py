"""A query as weighted terms, and the way back from terms to the words that were typed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container

from coordinatord.search import words

MAX_CHARACTERS = 8000
MAX_TERMS = 48
BODY_WEIGHT = 0.5
"""The first line says what the work is; the rest explains."""


class Query:
    def __init__(self, text: str) -> None:
        self._text = words.normal(text.strip())[:MAX_CHARACTERS]
        terms = list(words.scan(self._text))
        first_line = len(self._text.partition("\n")[0])
        leading = {term.text for term in terms if term.start < first_line}
        weights = {
            term: math.sqrt(count) * (1 if term in leading else BODY_WEIGHT)
            for term, count in Counter(term.text for term in terms).items()
        }
        kept = sorted(weights, key=lambda term: -weights[term])[:MAX_TERMS]
        self.weights = {term: weights[term] for term in kept}
        self._terms = [term for term in terms if term.text in self.weights]

    def words(self, terms: Container[str]) -> list[str]:
        """Return the stretches of the query that these terms cover."""
        return self._spell(self._places(terms))

    def words_outside(self, terms: Container[str]) -> list[str]:
        """Return the stretches of the query that none of these terms touches.

        So a pair of ideographs that straddles two covered words is not said to be missing.
        """
        covered = self._places(terms)
        apart = {
            at
            for _, start, end in self._terms
            if covered.isdisjoint(range(start, end))
            for at in range(start, end)
        }
        return self._spell(apart)

    def _places(self, terms: Container[str]) -> set[int]:
        return {at for text, start, end in self._terms if text in terms for at in range(start, end)}

    def _spell(self, places: set[int]) -> list[str]:
        kept = "".join(letter if at in places else " " for at, letter in enumerate(self._text))
        return list({word.casefold(): word for word in kept.split()}.values())
