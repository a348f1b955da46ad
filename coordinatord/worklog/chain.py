"""Appends entries, each sealed with the hash of the one before, and checks the seals."""

from __future__ import annotations

import hashlib
import json
import time
from itertools import takewhile

from agents_shim.protocol import Error, Json
from agents_shim.text import redact
from coordinatord.store.database import Store
from coordinatord.store.records import Author, LogEntry, TaskName


def _seal(previous: str, *fields: object) -> str:
    return hashlib.sha256(json.dumps([previous, *fields], sort_keys=True).encode()).hexdigest()


def append(
    store: Store, author: Author, task: TaskName | None, kind: str, text: str, data: Json
) -> LogEntry:
    text = redact(text).encode(errors="backslashreplace").decode()
    task_id, name = task or (None, None)
    with store.transaction():
        seq, previous = store.facts.log_head.get()
        seq, at = seq + 1, time.time()
        # The task's id is not sealed, since format version 1 did not have it.
        digest = _seal(previous, seq, at, author, name, kind, text, data)
        store.facts.log_head.set((seq, digest))
        return store.entries.add(LogEntry(seq, at, author, name, kind, text, data, digest, task_id))


def verify(store: Store) -> Json:
    length, head = store.facts.log_head.get()
    seq, previous = 0, ""
    for e in takewhile(lambda entry: entry.seq <= length, store.entries.after(0)):
        if e.hash != _seal(previous, seq + 1, e.at, e.author, e.task, e.kind, e.text, e.data):
            break
        seq, previous = e.seq, e.hash
    # The daemon may be appending meanwhile; it moves the head in the same transaction.
    added = store.entries.last_number() > store.facts.log_head.get()[0]
    if added or (seq, previous) != (length, head):
        raise Error(
            "log_broken",
            f"Entry {seq + 1} of the work log was changed, added or removed after the fact.",
            f"Trust only the entries before it, or restore {store.path} from a backup.",
        )
    message = f"All {length} entries are intact; the last hash is {head or 'empty'}."
    return {"verified": True, "count": length, "hash": head, "message": message}
