"""Splits a query into weighted terms, and maps terms back to the words that were typed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container

from coordinatord.search import words

MAX_CHARACTERS = 8000
MAX_TERMS = 48
BODY_WEIGHT = 0.5
"""The weight of terms after the first line, which is usually the title and matters most."""


class Query:
    """Owns a query's text, the weight of each term, and each term's positions in the text."""

    def __init__(self, text: str) -> None:
        self._text = words.normal(text.strip())[:MAX_CHARACTERS]
        terms = list(words.scan(self._text))
        first_line_length = len(self._text.partition("\n")[0])
        leading = {term.text for term in terms if term.start < first_line_length}
        weights = {
            term: math.sqrt(count) * (1 if term in leading else BODY_WEIGHT)
            for term, count in Counter(term.text for term in terms).items()
        }
        kept = sorted(weights, key=lambda term: -weights[term])[:MAX_TERMS]
        self.weights = {term: weights[term] for term in kept}
        self._terms = [term for term in terms if term.text in self.weights]

    def words(self, terms: Container[str]) -> list[str]:
        """Return the parts of the query text that these terms cover."""
        return self._words_in(self._positions(terms))

    def words_outside(self, terms: Container[str]) -> list[str]:
        """Return the parts of the query text whose terms overlap none of these terms.

        Overlap matters for Chinese and Japanese, where terms are pairs of characters. A pair that
        spans two matched words must not be reported as missing.
        """
        covered = self._positions(terms)
        uncovered = {
            position
            for _, start, end in self._terms
            if covered.isdisjoint(range(start, end))
            for position in range(start, end)
        }
        return self._words_in(uncovered)

    def _positions(self, terms: Container[str]) -> set[int]:
        return {
            position
            for text, start, end in self._terms
            if text in terms
            for position in range(start, end)
        }

    def _words_in(self, positions: set[int]) -> list[str]:
        kept = "".join(
            letter if position in positions else " " for position, letter in enumerate(self._text)
        )
        return list({word.casefold(): word for word in kept.split()}.values())
