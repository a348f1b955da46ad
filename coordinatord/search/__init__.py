"""Finds the files that are relevant to a piece of work, by keyword search and without a model."""

from __future__ import annotations

from pathlib import Path

from agents_shim.protocol import Json

DEFAULT_BUDGET = 3000


def search(
    index: Path, checkout: Path, revision: str | None, query: str, budget: int = DEFAULT_BUDGET
) -> Json:
    """Rank the files of a revision, or the worktree's current files if `revision` is None.

    The answer takes at most `budget` characters as JSON, except that the best file is always
    included. This function blocks and keeps caches, so call it from one process, one call at a
    time.
    """
    from coordinatord.search import answer, corpus, rounds

    def run_search(searched: corpus.Corpus) -> Json:
        return answer.present(rounds.Search(searched, query).run(), budget)

    return corpus.consult(index, checkout, revision, run_search)
