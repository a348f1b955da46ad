"""The state file: opening it, and transactions that are on disk before anyone hears of them."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from agents_shim.protocol import USAGE, Error
from coordinatord.store import records
from coordinatord.store.table import Table, to_json

SCHEMA_VERSION = 1


def is_whole(stat: os.stat_result) -> bool:
    """A database is a whole number of pages. Our cached ones would hide that it no longer is."""
    return stat.st_size > 0 and stat.st_size % 512 == 0


class Store:
    def __init__(self, path: Path, fence: Callable[[], None] | None = None) -> None:
        """Open for reading or, given a `fence` that raises once the lock is lost, for writing."""
        self.path, self._fence = path, fence
        if not fence and not path.exists():
            raise Error("no_state", f"There is no {path}.", "coordinatord start", USAGE)
        with self._errors():
            self._db = sqlite3.connect(
                f"{path.as_uri()}?mode={'rwc' if fence else 'ro'}",
                uri=True,
                isolation_level=None,
                detect_types=sqlite3.PARSE_DECLTYPES,
            )
        [(self.version,)] = self._execute("PRAGMA user_version")
        if self.version > SCHEMA_VERSION:
            raise Error(
                "newer_state",
                f"{path} has format {self.version}; this coordinatord knows {SCHEMA_VERSION}.",
                "Upgrade coordinatord.",
                USAGE,
            )
        if not (fence or self.version):
            raise self._damaged("it is empty")
        self.worktrees = Table(self._execute, "worktrees", records.Worktree)
        self.tasks = Table(self._execute, "tasks", records.Task)
        self.submissions = Table(self._execute, "submissions", records.Submission)
        self.carried = Table(self._execute, "carried", records.Carried)
        self.pushes = Table(self._execute, "pushes", records.Push)
        self.tickets = Table(self._execute, "tickets", records.Ticket)
        self.runs = Table(self._execute, "runs", records.Run)
        self.reviews = Table(self._execute, "reviews", records.Review)
        self.entries = Table(self._execute, "entries", records.LogEntry)
        self.replies = Table(self._execute, "replies", records.StoredAnswer)

    def prepare(self, expect_data: bool) -> None:
        if expect_data and not self.version:
            raise self._damaged("it is missing or empty")
        self.check()
        # fullfsync is for macOS, whose fsync stops at the drive's cache.
        for pragma in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "fullfsync = ON",
            "temp_store = MEMORY",
        ):
            self._execute(f"PRAGMA {pragma}")
        if not self.version:
            schema = Path(__file__).with_name("schema.sql").read_text()
            with self._errors():
                self._db.executescript(
                    f"BEGIN; {schema} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
                )

    def check(self) -> None:
        [(health,)] = self._execute("PRAGMA quick_check(1)")
        if health != "ok":
            raise self._damaged(" ".join(health.split()))

    @property
    def files(self) -> tuple[Path, Path]:
        """The newest writes are in the second alone."""
        return self.path, Path(f"{self.path}-wal")

    def close(self) -> None:
        """If a file was deleted while open, this connection is its last copy: write it back."""
        if self._fence:
            with suppress(Error):
                self._execute("PRAGMA wal_checkpoint(TRUNCATE)")
        rescue = self.path.with_suffix(".rescued")
        if lost := self._fence and self.path.parent.exists() and not self.path.exists():
            with self._errors(), closing(sqlite3.connect(rescue)) as copy:
                self._db.backup(copy)
        self._db.close()
        if lost:
            for suffix in ("-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            rescue.replace(self.path)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another is part of it. Never await inside one."""
        if self._db.in_transaction:
            yield
            return
        with self._atomically("BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"):
            yield
            if self._fence:
                self._fence()

    def savepoint(self) -> AbstractContextManager[None]:
        """A part of a transaction that can fail alone."""
        return self._atomically(
            "SAVEPOINT part", "RELEASE part", "ROLLBACK TO part", "RELEASE part"
        )

    @contextmanager
    def _atomically(self, begin: str, commit: str, *undo: str) -> Iterator[None]:
        self._execute(begin)
        try:
            yield
            self._execute(commit)
        except BaseException:
            # After some errors, such as a full disk, SQLite has already rolled everything back.
            for statement in undo if self._db.in_transaction else ():
                self._execute(statement)
            raise

    @property
    def in_transaction(self) -> bool:
        return self._db.in_transaction

    def plan_failure(self, task: records.Task) -> records.LogEntry | None:
        """Return the entry with which a plan gave up on a task, unless it was taken up since."""
        kinds = ("task_failed", "attempt", "submitted", "started")
        last = self.entries.last(task=task.name, kind=kinds)
        return last if last and last.kind == "task_failed" else None

    def fact(self, key: str, default: Any = None) -> Any:
        rows = self._execute("SELECT value FROM facts WHERE key = ?", [key])
        return rows[0][0] if rows else default

    def set_fact(self, key: str, value: object) -> None:
        with self.transaction():
            self._execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [key, to_json(value)])

    def _execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._db.execute(statement, values).fetchall()
        except sqlite3.DatabaseError:
            with self._errors():
                raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._damaged(str(error)) from error
            if isinstance(error, sqlite3.OperationalError):
                advice = "Free some disk space or restore access to it"
                if code == sqlite3.SQLITE_BUSY:
                    advice = "Close the program that is writing to it"
                cause = f"{self.path} cannot be used ({error})."
                raise Error("storage_failed", cause, f"{advice}, then try again.") from error
            raise

    def _damaged(self, cause: str) -> Error:
        return Error(
            "damaged_state",
            f"{self.path} is damaged ({cause}); worktrees, branches and refs are untouched.",
            f"Restore it from a backup, or move {self.path.parent} aside and start again. That "
            "keeps the tasks, but forgets the queue, the work log and unlanded reservations.",
            USAGE,
        )
