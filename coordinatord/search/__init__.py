"""Finding the files that a piece of work is about, with no model."""

from __future__ import annotations

from pathlib import Path

from agents_shim.protocol import Json

DEFAULT_BUDGET = 3000


def search(
    index: Path, checkout: Path, revision: str | None, query: str, budget: int = DEFAULT_BUDGET
) -> Json:
    """Rank the files of a revision or, given None, of the worktree as it stands.

    The answer takes at most `budget` characters as JSON, though the best file is always in it.
    This blocks and keeps caches: call it from one process, one call at a time.
    """
    from coordinatord.search import answer, corpus, rounds

    def ask(searched: corpus.Corpus) -> Json:
        return answer.present(rounds.Search(searched, query).run(), budget)

    return corpus.consult(index, checkout, revision, ask)
