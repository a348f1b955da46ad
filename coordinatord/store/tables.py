"""Every query of the state file, grouped by table."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from coordinatord.store.outcomes import State
from coordinatord.store.records import (
    Carried,
    LogEntry,
    Number,
    NumberedDraft,
    Push,
    Review,
    Run,
    StoredAnswer,
    Submission,
    Task,
    Ticket,
    Worktree,
)
from coordinatord.store.table import LISTED, Table


class WorktreeTable(Table[Worktree]):
    name, record = "worktrees", Worktree

    def spares(self) -> list[Worktree]:
        return self._where("state = 'spare'")


class TaskTable(Table[Task]):
    name, record = "tasks", Task

    def live(self) -> list[Task]:
        return self._where("finished IS NULL")

    def bumped(self) -> list[Task]:
        """Return the live tasks that the operator has put first, the latest of them first."""
        return self._select("finished IS NULL AND bumped IS NOT NULL ORDER BY bumped DESC", ())

    def live_reverts(self) -> list[Task]:
        return self._where("finished IS NULL AND revert IS NOT NULL")

    def count_live(self) -> int:
        return self._number("count(*)", "finished IS NULL")

    def live_named(self, name: str) -> Task | None:
        return self._newest("name = ? AND finished IS NULL", name)

    def live_at(self, path: str) -> Task | None:
        return self._newest("path = ? AND finished IS NULL", path)

    def newest_at(self, path: str) -> Task | None:
        return self._newest("path = ?", path)

    def named(self, name: str) -> list[Task]:
        """Return the tasks that have had this name, newest first."""
        return self._newest_first("name = ?", name, limit=-1)

    def add_judging_cost(self, id: int, dollars: float) -> None:
        self._execute(
            "UPDATE tasks SET judging_cost = judging_cost + ? WHERE id = ?", [dollars, id]
        )

    def active_since(self, moment: float) -> list[Task]:
        return self._where("finished IS NULL OR finished > ?", moment)


class SubmissionTable(Table[Submission]):
    name, record = "submissions", Submission

    def with_ids(self, ids: Collection[int]) -> list[Submission]:
        return self._where(f"id IN {LISTED}", list(ids))

    def of_task(self, task_id: int) -> list[Submission]:
        return self._where("task_id = ?", task_id)

    def last_of_task(self, task_id: int) -> Submission | None:
        return self._newest("task_id = ?", task_id)

    def open_of_task(self, task_id: int) -> list[Submission]:
        return self._where("task_id = ? AND +state IN ('queued', 'held')", task_id)

    def last_landed_of_task(self, task_id: int) -> Submission | None:
        return self._newest("task_id = ? AND +state = 'landed'", task_id)

    def in_state(self, state: State) -> list[Submission]:
        return self._where("state = ?", state)

    def count_in_state(self, state: State) -> int:
        return self._number("count(*)", "state = ?", state)

    def count_flakes(self) -> int:
        return self._number("sum(flakes)", "TRUE")

    def recent(self, limit: int) -> list[Submission]:
        return self._newest_first("TRUE", limit=limit)

    def recently_landed(self, limit: int) -> list[Submission]:
        return self._newest_first("state = 'landed'", limit=limit)

    def decided_since(self, moment: float) -> list[Submission]:
        return self._where("decided > ?", moment)

    def landed_before(self, moment: float) -> Iterator[Submission]:
        return self._scan("state = 'landed' AND decided < ?", moment)

    def that_numbered(self, paths: Collection[str]) -> list[Submission]:
        """Return the landed submissions that had an article under one of these draft names."""
        drafts = f"SELECT submission FROM numbered_drafts WHERE path IN {LISTED}"
        return self._where(f"id IN ({drafts})", list(paths))


class CarriedTable(Table[Carried]):
    name, record = "carried", Carried

    def of_commits(self, commits: Collection[str]) -> list[Carried]:
        return self._where(f'"commit" IN {LISTED}', list(commits))

    def commits_of(self, submission: int) -> list[str]:
        return [row.commit for row in self._where("submission = ?", submission)]


class NumberedDraftTable(Table[NumberedDraft]):
    name, record = "numbered_drafts", NumberedDraft


class PushTable(Table[Push]):
    name, record = "pushes", Push

    def from_base(self, base: str) -> list[Push]:
        return self._where("base = ?", base)


class TicketTable(Table[Ticket]):
    name, record = "tickets", Ticket

    def with_number(self, number: Number) -> Ticket | None:
        return self._newest("series = ? AND number = ?", number.series, number.number)

    def reservation(self, ticket: str) -> Ticket | None:
        return self._newest("ticket = ? AND state = 'reserved'", ticket)

    def reserved_by(self, task_id: int) -> list[Ticket]:
        return self._where("task_id = ? AND state = 'reserved'", task_id)

    def of_series(self, series: str) -> list[Ticket]:
        return self._where("series = ?", series)

    def added_after(self, id: int) -> list[Ticket]:
        return self._where("id > ?", id)

    def count_reserved(self, series: str) -> int:
        return self._number("count(*)", "series = ? AND state = 'reserved'", series)

    def highest_number(self, series: str) -> int:
        return self._number("max(number)", "series = ?", series)


class RunTable(Table[Run]):
    name, record = "runs", Run

    def running(self) -> list[Run]:
        return self._where("result = 'running'")

    def on_tree(self, tree: str) -> list[Run]:
        return self._where("tree = ?", tree)

    def latest_of_gate(self, gate: str, limit: int) -> list[Run]:
        return self._newest_first("gate = ?", gate, limit=limit)[::-1]

    def started_since(self, moment: float) -> list[Run]:
        return self._where("started > ?", moment)

    def of_task(self, task_id: int, after: int = 0) -> list[Run]:
        condition = "id > ? AND ? IN (SELECT value FROM json_each(task_ids))"
        return self._where(condition, after, task_id)


class ReviewTable(Table[Review]):
    name, record = "reviews", Review

    def with_digest(self, digest: str) -> Review | None:
        return self._newest("digest = ?", digest)


class LogTable(Table[LogEntry]):
    """The work log is a record to show. No decision may depend on these queries."""

    name, record = "entries", LogEntry

    def last_number(self) -> int:
        return self._number("max(seq)", "TRUE")

    def after(self, seq: int, task_ids: Collection[int] | None = None) -> Iterator[LogEntry]:
        if task_ids is None:
            return self._scan("TRUE", after=seq)
        return self._scan(f"task_id IN {LISTED}", list(task_ids), after=seq)

    def of_kinds_since(self, kinds: Collection[str], moment: float) -> Iterator[LogEntry]:
        return self._scan(f"kind IN {LISTED} AND at > ?", list(kinds), moment)

    def evidence_of(self, task_id: int, limit: int = -1) -> list[LogEntry]:
        """Return a task's newest evidence, oldest first."""
        return self._newest_first("task_id = ? AND kind = 'evidence'", task_id, limit=limit)[::-1]


class AnswerTable(Table[StoredAnswer]):
    name, record = "replies", StoredAnswer

    def ids_by_request(self) -> list[tuple[str, int]]:
        return self._execute("SELECT request, id FROM replies ORDER BY id", ())

    def delete_before(self, id: int) -> None:
        self._execute("DELETE FROM replies WHERE id < ?", [id])
