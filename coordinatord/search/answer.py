"""Turns a finished search into ranked files with line ranges and reasons, within a size limit."""

from __future__ import annotations

import json

from agents_shim.protocol import Json
from agents_shim.text import some
from coordinatord.search.rounds import Search


def present(search: Search, budget: int) -> Json:
    """Build the answer. If it is too long, drop the worst files first, then the missing words."""
    paths = list(search.scores)
    files = [
        {
            "path": path,
            "score": round(search.scores[path], 2),
            "lines": passages.ranges(),
            "reason": _reason(search, path),
        }
        for path, passages in zip(paths, search.passages(paths), strict=True)
    ]
    while True:
        missing = search.query.words_outside(search.terms_found_in(paths[: len(files)]))
        answer = {"files": files, "missing": missing, "rounds": search.rounds}
        if len(files) <= 1 or _size(answer) <= budget:
            break
        files.pop()
    while missing and _size(answer) > budget:
        missing.pop()
    return answer


def _size(answer: Json) -> int:
    return len(json.dumps(answer, ensure_ascii=False))


def _reason(search: Search, path: str) -> str:
    in_contents, in_path = search.terms(path)
    clauses = []
    if found := search.query.words(in_path):
        clauses.append(f"path has {some(found, 3)}")
    if found := search.query.words(in_contents):
        clauses.append(f"mentions {some(found, 4)}")
    elif in_contents:
        clauses.append("shares words with the best files")
    if commit := search.similar_commits.get(path):
        clauses.append(f"changed by similar commit {commit[:10]}")
    if path in search.corpus.changed:
        clauses.append("has uncommitted changes")
    return "; ".join(clauses)
