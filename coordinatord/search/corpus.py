"""What a query searches: a tree's files, their paths and the commits that led to them."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from agents_shim.protocol import Error
from coordinatord.git.commands import GitError
from coordinatord.search import words
from coordinatord.search.bm25 import Field
from coordinatord.search.source import LoggedCommit, Source, WorktreeChanges
from coordinatord.store.index import Document, Index, IndexFailure

HISTORY_COMMITS = 2000
SWEEPING_FILES = 30
"""A commit that changes more files than this says little about any of them."""
KEPT_TREES = 12
STALE_TERMS = 20_000_000
"""How many terms the index may hold beyond twice the largest corpus, before it starts again."""

T = TypeVar("T")
Changes = frozenset[tuple[str, str | None]]
"""Each path that differs from the commit, with its blob id if it exists."""


class Tree(NamedTuple):
    """A commit's part of the index."""

    blobs: dict[str, str]
    contents: dict[str, Document]
    paths: dict[str, Document]
    commits: dict[str, LoggedCommit]
    messages: Field
    activity: dict[str, float]


class Corpus:
    def __init__(self, index: Index, source: Source, tree: Tree, changes: Changes) -> None:
        self.index, self._source, self._blobs = index, source, tree.blobs
        self.changed = {path for path, _ in changes}
        edited = _contents(index, {path: blob for path, blob in changes if blob})
        contents = {p: d for p, d in tree.contents.items() if p not in self.changed} | edited
        paths = tree.paths | _paths(index, edited)
        self.files = contents.keys()
        self.contents = Field(contents)
        self.paths = Field({path: paths[path] for path in contents})
        self.commits, self.messages = tree.commits, tree.messages
        self.activity = tree.activity | dict.fromkeys(edited, 1.0)
        self.length = self.contents.length + self.paths.length + self.messages.length

    def read(self, paths: list[str]) -> dict[str, str]:
        committed = dict(self._source.texts(self._blobs[p] for p in paths if p not in self.changed))
        return {
            path: self._source.on_disk(path)[1]
            if path in self.changed
            else committed[self._blobs[path]]
            for path in paths
        }


class Library:
    """Keeps the index up with the trees that are asked for, and the latest of them in memory."""

    def __init__(self, path: Path) -> None:
        self.index = Index(path)
        self._largest = 0
        self._last_seen: dict[Path, WorktreeChanges] = {}
        self._tree = lru_cache(KEPT_TREES)(self._read_tree)
        self._corpus = lru_cache(KEPT_TREES)(self._build_corpus)

    def clear(self) -> None:
        self._tree.cache_clear()
        self._corpus.cache_clear()
        self.index.clear()

    def consult(self, checkout: Path, revision: str | None, ask: Callable[[Corpus], T]) -> T:
        source = Source(checkout)
        if revision is not None:
            return ask(self._open(source, WorktreeChanges(source.commit(revision), {})))
        # On a large worktree `git status` takes longer than the search. So search meanwhile,
        # guessing that the same paths differ as last time; their contents are read afresh.
        guess = self._last_seen.pop(checkout, None)
        answers = []
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(source.status)
            if guess:
                with suppress(GitError):
                    answers.append(ask(self._open(source, guess)))
            status = pending.result()
        self._last_seen = dict([*self._last_seen.items(), (checkout, status)][-KEPT_TREES:])
        return answers[0] if answers and status == guess else ask(self._open(source, status))

    def _open(self, source: Source, status: WorktreeChanges) -> Corpus:
        checkout, (commit, changed) = source.checkout, status
        corpus = self._corpus(checkout, commit, self._index_changes(source, changed))
        self._largest = max(self._largest, corpus.length)
        # FTS5 cannot delete from a table that keeps no text, so stale blobs go all at once.
        if self.index.length > 2 * self._largest + STALE_TERMS:
            self.clear()
            corpus = self._corpus(checkout, commit, self._index_changes(source, changed))
        return corpus

    def _index_changes(self, source: Source, changed: Mapping[str, bool]) -> Changes:
        blobs: dict[str, str | None] = dict.fromkeys(changed)

        def texts() -> Iterable[tuple[bytes, str]]:
            for path in (path for path, exists in changed.items() if exists):
                blob, text = source.on_disk(path)
                blobs[path] = blob
                yield blob.encode(), text

        _add(self.index, texts())
        return frozenset(blobs.items())

    def _build_corpus(self, checkout: Path, commit: str | None, changes: Changes) -> Corpus:
        return Corpus(self.index, Source(checkout), self._tree(checkout, commit), changes)

    def _read_tree(self, checkout: Path, commit: str | None) -> Tree:
        index, source = self.index, Source(checkout)
        blobs = source.files(commit) if commit else {}
        if new := {blob for blob in blobs.values() if blob.encode() not in index.documents}:
            small = source.small(sorted(new))
            _add(index, ((blob.encode(), text) for blob, text in source.texts(small)))
            _add(index, ((blob.encode(), "") for blob in new.difference(small)))
        contents = _contents(index, blobs)
        log = source.log(commit, HISTORY_COMMITS) if commit else []
        commits = {c.id: c for c in log if 0 < len(c.paths) <= SWEEPING_FILES}
        _add(index, ((c.id.encode(), c.message) for c in commits.values()))
        messages = Field({name: index.documents[name.encode()] for name in commits})
        activity = _activity(commits.values())
        return Tree(blobs, contents, _paths(index, contents), commits, messages, activity)


_library = lru_cache(maxsize=1)(Library)


def consult(index: Path, checkout: Path, revision: str | None, ask: Callable[[Corpus], T]) -> T:
    """Put a question to a corpus, rebuilding the index once if it turns out to be damaged."""
    try:
        library = _library(index)
        try:
            return library.consult(checkout, revision, ask)
        except IndexFailure:
            library.clear()
            return library.consult(checkout, revision, ask)
    except (IndexFailure, OSError) as error:
        _library.cache_clear()
        raise Error(
            "index_failed",
            f"The search index cannot be written: {error}.",
            f"Check the free space and the permissions of {index.parent}.",
        ) from error


def _add(index: Index, texts: Iterable[tuple[bytes, str]]) -> None:
    index.add((key, words.count(text)) for key, text in texts if key not in index.documents)


def _contents(index: Index, blobs: Mapping[str, str]) -> dict[str, Document]:
    documents = {path: index.documents[blob.encode()] for path, blob in blobs.items()}
    return {path: document for path, document in documents.items() if document.length}


def _paths(index: Index, paths: Iterable[str]) -> dict[str, Document]:
    # The slash keeps a file that is named like an object id apart from that object.
    keys = {path: os.fsencode(f"/{path}") for path in paths}
    _add(index, ((key, path) for path, key in keys.items()))
    return {path: index.documents[key] for path, key in keys.items()}


def _activity(newest_first: Iterable[LoggedCommit]) -> dict[str, float]:
    """Say, from 0 to 1, how often and how lately each file was changed."""
    heat: dict[str, float] = defaultdict(float)
    for age, commit in enumerate(newest_first):
        for path in commit.paths:
            heat[path] += 300 / (age + 10)
    hottest = math.log1p(max(heat.values(), default=0))
    return {path: math.log1p(value) / hottest for path, value in heat.items()}
