"""The search algorithm: rank the files, add rare terms from the best ones, and rank again."""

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
TOP_FILES = 3
HIGH_SCORE = 0.6
MIN_QUERY_COVERAGE = 0.15
"""If the top files contain less than this share of the query, the answer is empty."""
MIN_RELATIVE_SCORE = 0.1
"""A file that scores less than this share of the best is dropped."""
MAX_TERM_SHARE = 0.05
"""A term is worth learning if at most this share of the files have it, besides the top files."""
SIMILAR_COMMITS = 30
CANDIDATE_TERMS, LEARNED_TERMS = 12, 4
# The weight of each signal, after it is scaled so that its best file scores 1.
WEIGHTS = {"contents": 1.0, "path": 0.7, "history": 0.85, "activity": 0.8, "learned": 0.25}

Scores = dict[str, float]


class TermMatches(NamedTuple):
    contents: Match
    paths: Match
    messages: Match


class Search:
    """Owns the state of one query: its matches, the terms it has learned and the ranking."""

    def __init__(self, corpus: Corpus, query: str) -> None:
        self.corpus, self.query = corpus, Query(query)
        self.rounds = 0
        self.scores: Scores = {}
        """The relevant files, best first."""
        self.learned: list[str] = []
        """The terms that later rounds took from the top files."""
        self.similar_commits: dict[str, str] = {}
        """For each file, the commit that changed it and whose message best matches the query."""
        self._found: dict[str, TermMatches] = {}
        self._passages: dict[str, Passages] = {}
        self._weights = {
            term: weight * self._find(term).contents.rarity
            for term, weight in self.query.weights.items()
        }

    def run(self, most_rounds: int = MOST_ROUNDS) -> Search:
        query_terms = [(weight, self._find(term)) for term, weight in self.query.weights.items()]
        commits = _bm25((weight, found.messages) for weight, found in query_terms)
        first_round = _blend(
            {},
            contents=_bm25((weight, found.contents) for weight, found in query_terms),
            path=_bm25((weight, found.paths) for weight, found in query_terms),
            history=self._history(commits),
        )
        self._rank(first_round)
        previous_top_files: set[str] = set()
        while self.rounds < most_rounds and not self._is_good_enough():
            top_files = set(list(self.scores)[:TOP_FILES])
            # The same top files would give the same terms, which would repeat the last round.
            if top_files == previous_top_files:
                break
            previous_top_files = top_files
            self.learned += [
                term for term in self._terms_to_learn(top_files) if term not in self.learned
            ]
            learned = _bm25((1, self._find(term).contents) for term in self.learned)
            self._rank(_blend(first_round, learned=learned))
        return self

    def terms_found_in(self, paths: Iterable[str]) -> set[str]:
        """Return the query's terms that are in these files or in their paths."""
        return {term for path in paths for term in self._weights if self._contains(path, term)}

    def terms(self, path: str) -> tuple[set[str], set[str]]:
        """Return the terms, learned ones too, that are in a file's contents and in its path."""
        tried = [(term, self._found[term]) for term in (*self._weights, *self.learned)]
        return (
            {term for term, found in tried if path in found.contents.scores},
            {term for term, found in tried if path in found.paths.scores},
        )

    def passages(self, paths: list[str]) -> list[Passages]:
        unread = [path for path in paths if path not in self._passages]
        for path, text in self.corpus.read(unread).items():
            in_contents, _ = self.terms(path)
            query_terms = {
                term: weight for term, weight in self._weights.items() if term in in_contents
            }
            self._passages[path] = Passages(
                text, query_terms or dict.fromkeys(sorted(in_contents), 1.0)
            )
        return [self._passages[path] for path in paths]

    def _find(self, term: str) -> TermMatches:
        if term not in self._found:
            postings = self.corpus.index.postings(term)
            fields = self.corpus.contents, self.corpus.paths, self.corpus.messages
            self._found[term] = TermMatches(*(field.match(postings) for field in fields))
        return self._found[term]

    def _contains(self, path: str, term: str) -> bool:
        found = self._found[term]
        return path in found.contents.scores or path in found.paths.scores

    def _history(self, commits: Scores) -> Scores:
        """Score files by the commits that changed them and whose messages best match the query."""
        credit: Scores = defaultdict(float)
        for name in _best(commits, SIMILAR_COMMITS):
            paths = self.corpus.commits[name].paths
            for path in paths:
                if path in self.corpus.files:
                    credit[path] += commits[name] ** 2 / math.sqrt(len(paths))
                    self.similar_commits.setdefault(path, name)
        return {path: math.sqrt(value) for path, value in credit.items()}

    def _rank(self, matched: Scores) -> None:
        self.rounds += 1
        # Activity only reorders files that already match. It never adds a file.
        activity, weight = self.corpus.activity, WEIGHTS["activity"]
        totals = {path: score + weight * activity.get(path, 0) for path, score in matched.items()}
        best = _best(totals, MOST_FILES)
        found_terms = self.terms_found_in(best[:TOP_FILES])
        covered = sum(weight for term, weight in self._weights.items() if term in found_terms)
        share = covered / (sum(self._weights.values()) or 1)
        self.scores = {
            path: math.sqrt(share) * totals[path] / totals[best[0]]
            for path in best
            if share >= MIN_QUERY_COVERAGE and totals[path] >= MIN_RELATIVE_SCORE * totals[best[0]]
        }

    def _is_good_enough(self) -> bool:
        high = [path for path, score in self.scores.items() if score >= HIGH_SCORE]
        return len(high) >= TOP_FILES and not self.query.words_outside(self.terms_found_in(high))

    def _terms_to_learn(self, top_files: Collection[str]) -> list[str]:
        """Pick rare terms from the top files' best lines that also occur in other files."""
        lines, files = Counter[str](), Counter[str]()
        for passages in self.passages(sorted(top_files)):
            vocabulary = passages.vocabulary()
            lines.update(vocabulary)
            files.update(vocabulary.keys())
        # Index lookups are slow, so try only a few terms. Long terms are more likely to be rare.
        likely = {
            term: count * len(term) for term, count in lines.items() if term not in self._weights
        }
        contents, index = self.corpus.contents, self.corpus.index
        useful = {}
        for term in _best(likely, CANDIDATE_TERMS):
            document_count = contents.document_count(index.postings(term))
            if 0 < document_count - files[term] <= math.ceil(MAX_TERM_SHARE * contents.size):
                useful[term] = math.sqrt(lines[term]) * contents.rarity(document_count)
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
    """Return the names with the highest scores. Ties are sorted by name, to be repeatable."""
    least = min(heapq.nlargest(most, scores.values()), default=0)
    contenders = [name for name, score in scores.items() if score >= least]
    return sorted(contenders, key=lambda name: (-scores[name], name))[:most]
