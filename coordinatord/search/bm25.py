"""BM25 scoring over a subset of the index, so that other indexed trees do not affect a score."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from coordinatord.store.index import Document, Postings

K1, B = 1.2, 0.75


class Match(NamedTuple):
    """One term's result: its inverse document frequency, and a score for each matching name."""

    rarity: float
    scores: dict[str, float]


class Field:
    """Scores terms against one kind of document: file contents, paths or commit messages."""

    def __init__(self, documents: Mapping[str, Document]) -> None:
        self.size = len(documents)
        self.length = sum(document.length for document in documents.values())
        length_factor = K1 * B * self.size / (self.length or 1)
        # Files with equal contents share a document.
        self._names_by_document: dict[int, list[tuple[str, float]]] = {}
        for name, (number, length) in documents.items():
            self._names_by_document.setdefault(number, []).append(
                (name, K1 * (1 - B) + length_factor * length)
            )

    def document_count(self, postings: Postings) -> int:
        """Count the distinct documents that contain a term. This is cheaper than scoring them."""
        return sum(len(self._names_by_document.keys() & numbers) for _, numbers in postings)

    def rarity(self, document_count: int) -> float:
        # A term that occurs in no document is treated as if it occurred in one.
        return math.log((max(self.size, 1) + 1) / (max(document_count, 1) + 0.5))

    def match(self, postings: Postings) -> Match:
        """Score the documents for one term; multiply by its rarity to get BM25."""
        scores = {
            name: count * (K1 + 1) / (count + damping)
            for count, numbers in postings
            for names in filter(None, map(self._names_by_document.get, numbers))
            for name, damping in names
        }
        return Match(self.rarity(len(scores)), scores)
