"""Loads what a query searches: a tree's file contents, its paths and its commit messages."""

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
MAX_COMMIT_FILES = 30
"""A commit that changes more files than this says little about any of them."""
CACHED_TREES = 12
STALE_TERMS = 20_000_000
"""How many terms the index may hold beyond twice the largest corpus, before it is rebuilt."""

T = TypeVar("T")
Changes = frozenset[tuple[str, str | None]]
"""Each path that differs from the commit, with its blob id if it exists."""


class Tree(NamedTuple):
    """The indexed data of one commit: its files, its recent history and each file's activity."""

    blobs: dict[str, str]
    contents: dict[str, Document]
    paths: dict[str, Document]
    commits: dict[str, LoggedCommit]
    messages: Field
    activity: dict[str, float]


class Corpus:
    """Owns the BM25 fields for one search: a commit's tree with uncommitted changes applied."""

    def __init__(self, index: Index, source: Source, tree: Tree, changes: Changes) -> None:
        self.index, self._source, self._blobs = index, source, tree.blobs
        self.changed = {path for path, _ in changes}
        edited = _content_documents(index, {path: blob for path, blob in changes if blob})
        contents = {
            path: document for path, document in tree.contents.items() if path not in self.changed
        } | edited
        paths = tree.paths | _path_documents(index, edited)
        self.files = contents.keys()
        self.contents = Field(contents)
        self.paths = Field({path: paths[path] for path in contents})
        self.commits, self.messages = tree.commits, tree.messages
        self.activity = tree.activity | dict.fromkeys(edited, 1.0)
        self.length = self.contents.length + self.paths.length + self.messages.length

    def read(self, paths: list[str]) -> dict[str, str]:
        blobs = [self._blobs[path] for path in paths if path not in self.changed]
        committed = dict(self._source.texts(blobs))
        return {
            path: self._source.on_disk(path)[1]
            if path in self.changed
            else committed[self._blobs[path]]
            for path in paths
        }


class Library:
    """Owns the index file. It indexes trees on demand and caches the latest ones in memory."""

    def __init__(self, path: Path) -> None:
        self.index = Index(path)
        self._largest = 0
        self._last_seen: dict[Path, WorktreeChanges] = {}
        self._tree = lru_cache(CACHED_TREES)(self._read_tree)
        self._corpus = lru_cache(CACHED_TREES)(self._build_corpus)

    def clear(self) -> None:
        self._tree.cache_clear()
        self._corpus.cache_clear()
        self.index.clear()

    def consult(self, checkout: Path, revision: str | None, run_search: Callable[[Corpus], T]) -> T:
        source = Source(checkout)
        if revision is not None:
            return run_search(self._open(source, WorktreeChanges(source.commit(revision), {})))
        # On a large worktree `git status` takes longer than the search, so run both at once.
        # The search assumes that the same paths are modified as last time, and reads their
        # current contents. If `git status` disagrees, the search is repeated.
        guess = self._last_seen.pop(checkout, None)
        answers = []
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(source.status)
            if guess:
                with suppress(GitError):
                    answers.append(run_search(self._open(source, guess)))
            status = pending.result()
        self._last_seen[checkout] = status
        if len(self._last_seen) > CACHED_TREES:
            oldest = next(iter(self._last_seen))
            del self._last_seen[oldest]
        if answers and status == guess:
            return answers[0]
        return run_search(self._open(source, status))

    def _open(self, source: Source, status: WorktreeChanges) -> Corpus:
        checkout = source.checkout
        commit, changed = status
        corpus = self._corpus(checkout, commit, self._index_changes(source, changed))
        self._largest = max(self._largest, corpus.length)
        # FTS5 cannot delete rows from a contentless table, so old blobs are removed by a rebuild.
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

        _index_texts(self.index, texts())
        return frozenset(blobs.items())

    def _build_corpus(self, checkout: Path, commit: str | None, changes: Changes) -> Corpus:
        return Corpus(self.index, Source(checkout), self._tree(checkout, commit), changes)

    def _read_tree(self, checkout: Path, commit: str | None) -> Tree:
        index, source = self.index, Source(checkout)
        blobs = source.files(commit) if commit else {}
        if new := {blob for blob in blobs.values() if blob.encode() not in index.documents}:
            small = source.small(sorted(new))
            _index_texts(index, ((blob.encode(), text) for blob, text in source.texts(small)))
            _index_texts(index, ((blob.encode(), "") for blob in new.difference(small)))
        contents = _content_documents(index, blobs)
        log = source.log(commit, HISTORY_COMMITS) if commit else []
        commits = {entry.id: entry for entry in log if 0 < len(entry.paths) <= MAX_COMMIT_FILES}
        _index_texts(index, ((entry.id.encode(), entry.message) for entry in commits.values()))
        messages = Field({name: index.documents[name.encode()] for name in commits})
        activity = _activity(commits.values())
        return Tree(blobs, contents, _path_documents(index, contents), commits, messages, activity)


_library = lru_cache(maxsize=1)(Library)


def consult(
    index: Path, checkout: Path, revision: str | None, run_search: Callable[[Corpus], T]
) -> T:
    """Call `run_search` on the corpus. If the index is damaged, rebuild it and try once more."""
    try:
        library = _library(index)
        try:
            return library.consult(checkout, revision, run_search)
        except IndexFailure:
            library.clear()
            return library.consult(checkout, revision, run_search)
    except (IndexFailure, OSError) as error:
        _library.cache_clear()
        raise Error(
            "index_failed",
            f"The search index cannot be written: {error}.",
            f"Check the free space and the permissions of {index.parent}.",
        ) from error


def _index_texts(index: Index, texts: Iterable[tuple[bytes, str]]) -> None:
    index.add((key, words.count(text)) for key, text in texts if key not in index.documents)


def _content_documents(index: Index, blobs: Mapping[str, str]) -> dict[str, Document]:
    documents = {path: index.documents[blob.encode()] for path, blob in blobs.items()}
    return {path: document for path, document in documents.items() if document.length}


def _path_documents(index: Index, paths: Iterable[str]) -> dict[str, Document]:
    # Paths and object ids share one key space. The leading slash prevents collisions.
    keys = {path: os.fsencode(f"/{path}") for path in paths}
    _index_texts(index, ((key, path) for path, key in keys.items()))
    return {path: index.documents[key] for path, key in keys.items()}


def _activity(newest_first: Iterable[LoggedCommit]) -> dict[str, float]:
    """Score each file from 0 to 1 by how often and how recently it was changed."""
    change_weights: dict[str, float] = defaultdict(float)
    for age, commit in enumerate(newest_first):
        for path in commit.paths:
            change_weights[path] += 300 / (age + 10)
    highest = math.log1p(max(change_weights.values(), default=0))
    return {path: math.log1p(value) / highest for path, value in change_weights.items()}
