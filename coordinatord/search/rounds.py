"""The search itself: score, see what is uncovered, refine, and score again."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from coordinatord.search.bm25 import Match
from coordinatord.search.corpus import Corpus
from coordinatord.search.passages import Passages
from coordinatord.search.query import Query

MOST_ROUNDS = 3
MOST_FILES = 15
LEADERS = 3
HIGH = 0.6
RELEVANT = 0.15
"""The share of the query that the leaders must cover for there to be any answer."""
FLOOR = 0.1
"""A file that scores less than this share of the best is dropped."""
RARE = 0.05
"""A term is worth learning if at most this share of the files have it, besides the leaders."""
SIMILAR_COMMITS = 30
CANDIDATE_TERMS, LEARNED_TERMS = 12, 4
# What each signal counts for, once scaled so that its best file has 1.
WEIGHTS = {"contents": 1.0, "path": 0.7, "history": 0.85, "activity": 0.8, "learned": 0.25}

Scores = dict[str, float]


class Found(NamedTuple):
    contents: Match
    paths: Match
    messages: Match


class Search:
    def __init__(self, corpus: Corpus, query: str) -> None:
        self.corpus, self.query = corpus, Query(query)
        self.rounds = 0
        self.scores: Scores = {}
        """The relevant files, best first."""
        self.learned: list[str] = []
        """The terms that later rounds took from the leaders."""
        self.precedents: dict[str, str] = {}
        """For a file, the commit most like the query that changed it."""
        self._found: dict[str, Found] = {}
        self._passages: dict[str, Passages] = {}
        self._weights = {
            term: weight * self._find(term).contents.rarity
            for term, weight in self.query.weights.items()
        }

    def run(self, most_rounds: int = MOST_ROUNDS) -> Search:
        asked = [(weight, self._find(term)) for term, weight in self.query.weights.items()]
        commits = _bm25((weight, found.messages) for weight, found in asked)
        broad = _blend(
            {},
            contents=_bm25((weight, found.contents) for weight, found in asked),
            path=_bm25((weight, found.paths) for weight, found in asked),
            history=self._history(commits),
        )
        self._rank(broad)
        teachers: set[str] = set()
        while self.rounds < most_rounds and not self._satisfied():
            leaders = set(list(self.scores)[:LEADERS])
            # The same leaders would teach the same terms, and so repeat the last round.
            if leaders == teachers:
                break
            teachers = leaders
            self.learned += [term for term in self._vocabulary(leaders) if term not in self.learned]
            learned = _bm25((1, self._find(term).contents) for term in self.learned)
            self._rank(_blend(broad, learned=learned))
        return self

    def held(self, paths: Iterable[str]) -> set[str]:
        """Return the query's terms that are in these files or in their paths."""
        return {term for path in paths for term in self._weights if self._holds(path, term)}

    def terms(self, path: str) -> tuple[set[str], set[str]]:
        """Return the terms, learned ones too, that are in a file's contents and in its path."""
        tried = [(term, self._found[term]) for term in (*self._weights, *self.learned)]
        return (
            {term for term, found in tried if path in found.contents.scores},
            {term for term, found in tried if path in found.paths.scores},
        )

    def passages(self, paths: list[str]) -> list[Passages]:
        for path, text in self.corpus.read([p for p in paths if p not in self._passages]).items():
            inside, _ = self.terms(path)
            asked = {term: weight for term, weight in self._weights.items() if term in inside}
            self._passages[path] = Passages(text, asked or dict.fromkeys(sorted(inside), 1.0))
        return [self._passages[path] for path in paths]

    def _find(self, term: str) -> Found:
        if term not in self._found:
            postings = self.corpus.index.postings(term)
            fields = self.corpus.contents, self.corpus.paths, self.corpus.messages
            self._found[term] = Found(*(field.match(postings) for field in fields))
        return self._found[term]

    def _holds(self, path: str, term: str) -> bool:
        found = self._found[term]
        return path in found.contents.scores or path in found.paths.scores

    def _history(self, commits: Scores) -> Scores:
        """Credit the files that were changed by the commits most like the query."""
        credit: Scores = defaultdict(float)
        for name in _best(commits, SIMILAR_COMMITS):
            paths = self.corpus.commits[name].paths
            for path in paths:
                if path in self.corpus.files:
                    credit[path] += commits[name] ** 2 / math.sqrt(len(paths))
                    self.precedents.setdefault(path, name)
        return {path: math.sqrt(value) for path, value in credit.items()}

    def _rank(self, matched: Scores) -> None:
        self.rounds += 1
        # Activity orders the files that match; it never makes one match.
        activity, weight = self.corpus.activity, WEIGHTS["activity"]
        totals = {path: score + weight * activity.get(path, 0) for path, score in matched.items()}
        best = _best(totals, MOST_FILES)
        held = self.held(best[:LEADERS])
        covered = sum(weight for term, weight in self._weights.items() if term in held)
        share = covered / (sum(self._weights.values()) or 1)
        self.scores = {
            path: math.sqrt(share) * totals[path] / totals[best[0]]
            for path in best
            if share >= RELEVANT and totals[path] >= FLOOR * totals[best[0]]
        }

    def _satisfied(self) -> bool:
        high = [path for path, score in self.scores.items() if score >= HIGH]
        return len(high) >= LEADERS and not self.query.words_outside(self.held(high))

    def _vocabulary(self, leaders: Collection[str]) -> list[str]:
        """Pick the rare terms on the leaders' best lines that can lead to other files."""
        lines, files = Counter[str](), Counter[str]()
        for passages in self.passages(sorted(leaders)):
            vocabulary = passages.vocabulary()
            lines.update(vocabulary)
            files.update(vocabulary.keys())
        # Looking a term up is what costs; a long one is more likely to be rare.
        likely = {term: n * len(term) for term, n in lines.items() if term not in self._weights}
        contents, index = self.corpus.contents, self.corpus.index
        useful = {}
        for term in _best(likely, CANDIDATE_TERMS):
            holders = contents.holders(index.postings(term))
            if 0 < holders - files[term] <= math.ceil(RARE * contents.size):
                useful[term] = math.sqrt(lines[term]) * contents.rarity(holders)
        return _best(useful, LEARNED_TERMS)


def _bm25(matches: Iterable[tuple[float, Match]]) -> Scores:
    totals: Scores = defaultdict(float)
    for weight, (rarity, scores) in matches:
        factor = weight * rarity
        for name, score in scores.items():
            totals[name] += factor * score
    return totals


def _blend(base: Scores, **signals: Scores) -> Scores:
    totals = defaultdict(float, base)
    for name, scores in signals.items():
        factor = WEIGHTS[name] / max(scores.values(), default=1)
        for path, score in scores.items():
            totals[path] += factor * score
    return totals


def _best(scores: Mapping[str, float], most: int) -> list[str]:
    """Return the names with the highest scores; ties go by name, not by the order of indexing."""
    least = min(heapq.nlargest(most, scores.values()), default=0)
    contenders = [name for name, score in scores.items() if score >= least]
    return sorted(contenders, key=lambda name: (-scores[name], name))[:most]
