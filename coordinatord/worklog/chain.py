"""Appends entries, each sealed with the hash of the one before, and checks the seals."""

from __future__ import annotations

import hashlib
import json
import time

from agents_shim.protocol import Error, Json
from agents_shim.text import redact
from coordinatord.store.database import Store
from coordinatord.store.records import Author, LogEntry

# Kept beside the log, so that entries cut from its end are missed too.
_HEAD = "log head"


def _seal(previous: str, *fields: object) -> str:
    return hashlib.sha256(json.dumps([previous, *fields], sort_keys=True).encode()).hexdigest()


def append(
    store: Store, author: Author, task: str | None, kind: str, text: str, data: Json
) -> LogEntry:
    text = redact(text).encode(errors="backslashreplace").decode()
    with store.transaction():
        seq, previous = store.fact(_HEAD, (0, ""))
        seq, at = seq + 1, time.time()
        digest = _seal(previous, seq, at, author, task, kind, text, data)
        store.set_fact(_HEAD, (seq, digest))
        return store.entries.add(
            seq=seq, at=at, author=author, task=task, kind=kind, text=text, data=data, hash=digest
        )


def verify(store: Store) -> Json:
    length, head = store.fact(_HEAD, (0, ""))
    seq, previous = 0, ""
    for e in store.entries.scan(seq__below=length + 1):
        if e.hash != _seal(previous, seq + 1, e.at, e.author, e.task, e.kind, e.text, e.data):
            break
        seq, previous = e.seq, e.hash
    # The daemon may be appending meanwhile; it moves the head in the same transaction.
    added = store.entries.highest("seq") > store.fact(_HEAD, (0, ""))[0]
    if added or (seq, previous) != (length, head):
        raise Error(
            "log_broken",
            f"Entry {seq + 1} of the work log was changed, added or removed after the fact.",
            f"Trust only the entries before it, or restore {store.path} from a backup.",
        )
    message = f"All {length} entries are intact; the last hash is {head or 'empty'}."
    return {"verified": True, "count": length, "hash": head, "message": message}
