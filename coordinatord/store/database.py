"""Opens the state file, and runs transactions that are on disk before any client is answered."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from agents_shim.protocol import USAGE, Error
from coordinatord.store import tables
from coordinatord.store.facts import Facts

SCHEMA_VERSION = 2


def is_whole(stat: os.stat_result) -> bool:
    """Say whether a file is a whole number of pages. SQLite's cache would hide such damage."""
    return stat.st_size > 0 and stat.st_size % 512 == 0


def _connect(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri, uri=True, isolation_level=None, detect_types=sqlite3.PARSE_DECLTYPES
    )


class Store:
    """Owns the connection to the state file, and offers its tables and facts."""

    def __init__(self, path: Path, fence: Callable[[], None] | None = None) -> None:
        """Open the file. It is read-only unless `fence` is given.

        `fence` is called before each commit, and raises if the daemon has lost its lock.
        """
        self.path, self._fence = path, fence
        if not fence and not path.exists():
            raise Error("no_state", f"There is no {path}.", "coordinatord start", USAGE)
        with self._errors():
            self._db = _connect(f"{path.as_uri()}?mode={'rwc' if fence else 'ro'}")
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
        if not fence and self.version < SCHEMA_VERSION:
            self._read_from_migrated_copy()
        self.worktrees = tables.WorktreeTable(self._execute)
        self.tasks = tables.TaskTable(self._execute)
        self.submissions = tables.SubmissionTable(self._execute)
        self.carried = tables.CarriedTable(self._execute)
        self.numbered_drafts = tables.NumberedDraftTable(self._execute)
        self.pushes = tables.PushTable(self._execute)
        self.tickets = tables.TicketTable(self._execute)
        self.runs = tables.RunTable(self._execute)
        self.reviews = tables.ReviewTable(self._execute)
        self.entries = tables.LogTable(self._execute)
        self.answers = tables.AnswerTable(self._execute)
        self.facts = Facts(self._execute_atomically)

    def _read_from_migrated_copy(self) -> None:
        """Only the daemon may change the file, but a reader must work before it has started."""
        copy = _connect(":memory:")
        with self._errors(), closing(self._db):
            self._db.backup(copy)
        self._db = copy
        self._migrate()

    def _migrate(self) -> None:
        """Apply each missing migration in a transaction of its own. A new file gets all of them."""
        for version in range(self.version + 1, SCHEMA_VERSION + 1):
            script = (Path(__file__).parent / f"migrations/{version}.sql").read_text()
            with self._errors():
                self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")
            self.version = version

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
        self._migrate()

    def check(self) -> None:
        [(health,)] = self._execute("PRAGMA quick_check(1)")
        if health != "ok":
            raise self._damaged(" ".join(health.split()))

    @property
    def files(self) -> tuple[Path, Path]:
        """Return the database and its write-ahead log, which alone holds the newest writes."""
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
        """Store all of the changes or none. Transactions may nest, and must not contain `await`."""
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

    def _execute_atomically(self, statement: str, values: Sequence[Any]) -> list[Any]:
        """Run a statement that may be a write outside any transaction, checking the fence too."""
        with self.transaction() if statement.startswith("INSERT") else nullcontext():
            return self._execute(statement, values)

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
