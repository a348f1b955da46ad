"""BM25 over a chosen part of the index, so that other trees have no say in a score."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from coordinatord.store.index import Document, Postings

K1, B = 1.2, 0.75


class Match(NamedTuple):
    rarity: float
    scores: dict[str, float]


class Field:
    """Named documents of one kind: files' contents, their paths, or commit messages."""

    def __init__(self, documents: Mapping[str, Document]) -> None:
        self.size = len(documents)
        self.length = sum(document.length for document in documents.values())
        growth = K1 * B * self.size / (self.length or 1)
        # Files with equal contents share a document.
        self._holders: dict[int, list[tuple[str, float]]] = {}
        for name, (number, length) in documents.items():
            self._holders.setdefault(number, []).append((name, K1 * (1 - B) + growth * length))

    def holders(self, postings: Postings) -> int:
        """Count the distinct documents that hold a term: cheaper than scoring them."""
        return sum(len(self._holders.keys() & numbers) for _, numbers in postings)

    def rarity(self, holders: int) -> float:
        # A term that is nowhere counts as the rarest, and no rarer.
        return math.log((max(self.size, 1) + 1) / (max(holders, 1) + 0.5))

    def match(self, postings: Postings) -> Match:
        """Score the documents for one term; multiply by its rarity to get BM25."""
        scores = {
            name: count * (K1 + 1) / (count + damping)
            for count, numbers in postings
            for holders in filter(None, map(self._holders.get, numbers))
            for name, damping in holders
        }
        return Match(self.rarity(len(scores)), scores)
