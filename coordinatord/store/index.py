"""The search index: word counts by document, in a file of its own that may be deleted any time."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

# Raise it when the schema changes, or the way in which text becomes terms.
VERSION = 1
IndexFailure = sqlite3.DatabaseError
Postings = list[tuple[int, list[int]]]
"""Each count of a term, with the ids of the documents that hold it that many times."""

# A document holds each term once, as "term.count", so one range scan yields a term's counts.
# FTS5's own bm25() would instead weigh terms by every blob ever seen, not by the tree searched.
_SCHEMA = f"""
BEGIN;
CREATE TABLE documents (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, length INTEGER NOT NULL
);
CREATE VIRTUAL TABLE terms USING fts5(
    counted, content='', detail=none, columnsize=0, tokenize="ascii tokenchars '.'"
);
CREATE VIRTUAL TABLE postings USING fts5vocab(terms, instance);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Document(NamedTuple):
    id: int
    length: int
    """How many terms it has, repeats included."""


class Index:
    """Documents never change: the key, such as a blob id, stands for the content."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.documents: dict[bytes, Document] = {}
        self.length = 0
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = self._connect()
        try:
            self._load()
        except IndexFailure:
            self.clear()

    def _connect(self) -> sqlite3.Connection:
        self.path.touch(mode=0o600)
        # Calls come one at a time, but not always on the same thread.
        return sqlite3.connect(self.path, check_same_thread=False)

    def _load(self) -> None:
        if self._db.execute("PRAGMA user_version").fetchone() != (VERSION,):
            raise IndexFailure("new, or of another version")
        for key, number, length in self._db.execute("SELECT key, id, length FROM documents"):
            self.documents[key] = Document(number, length)
            self.length += length

    def clear(self) -> None:
        """Start again with an empty file."""
        self.close()
        self.documents, self.length = {}, 0
        for suffix in ("-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self._db = self._connect()
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add(self, documents: Iterable[tuple[bytes, Mapping[str, int]]]) -> None:
        """Store the counts of terms under each new key, in one transaction."""
        added: dict[bytes, Document] = {}
        with self._db:
            for key, counts in documents:
                if key in self.documents or key in added:
                    continue
                number, length = len(self.documents) + len(added), sum(counts.values())
                self._db.execute("INSERT INTO documents VALUES (?, ?, ?)", (number, key, length))
                counted = " ".join([f"{term}.{count}" for term, count in counts.items()])
                self._db.execute(
                    "INSERT INTO terms (rowid, counted) VALUES (?, ?)", (number, counted)
                )
                added[key] = Document(number, length)
        self.documents.update(added)
        self.length += sum(document.length for document in added.values())

    def postings(self, term: str) -> Postings:
        rows = self._db.execute(
            "SELECT term, json_group_array(doc) FROM postings"
            " WHERE term >= ? AND term <= ? GROUP BY term",
            (f"{term}.", f"{term}/"),
        )
        return [(int(counted.rpartition(".")[2]), json.loads(ids)) for counted, ids in rows]
