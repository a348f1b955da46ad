"""Every change of a submission's state, each with its entry in the work log."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import anyio

from agents_shim.protocol import REFUSED, UNDECIDED, Error, Json
from coordinatord.core import Core
from coordinatord.landing.candidates.merging import Merged
from coordinatord.landing.candidates.work import Work
from coordinatord.review import labels
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import OPEN, Author, Landing, State, Submission, Task
from coordinatord.system.waiting import Signal
from coordinatord.tickets.allocator import TicketAllocator

MAX_QUEUED = 2000
_EXIT = {State.LANDED: 0, State.QUEUED: UNDECIDED, State.HELD: UNDECIDED}


class Submissions:
    def __init__(self, core: Core, allocator: TicketAllocator) -> None:
        self._core, self._allocator, self._store = core, allocator, core.store
        self._table = core.store.submissions
        self._watchers: dict[int, Signal] = {}
        # Told the id of each changed submission, before the transaction has ended.
        self.on_change: Callable[[int], None] = lambda _: None
        # Those in a push whose outcome is not known yet.
        self.in_flight: set[int] = set()

    def submit(self, work: Work, merged: Merged | None) -> Submission:
        """Queue a commit in place of the task's earlier ones that are still waiting."""
        task, commit = work.task, work.commit
        waiting = self.open_for(task)
        if same := next((each for each in waiting if each.commit == commit), None):
            return same
        if self._table.count(state=State.QUEUED) >= MAX_QUEUED:
            raise Error(
                "queue_full", f"The queue holds {MAX_QUEUED} submissions.", "Submit again later."
            )
        with self._store.transaction():
            for old in waiting:
                if old.id not in self.in_flight:
                    text = f"Replaced by {commit[:10]}."
                    self._change(old, State.CANCELLED, text, reason="superseded", seen=True)
            review = labels.expected(self._core.config, task, merged.changes if merged else ())
            new = self._table.add(
                task_id=task.id, task=task.name, commit=commit, submitted=time.time(), review=review
            )
            for carried in {commit, *(each.id for each in (merged or work).commits)}:
                self._store.carried.add(submission=new.id, commit=carried)
            self._core.record(
                "submitted",
                f"Submitted {commit[:10]}.{_about_review(new)}",
                task.name,
                submission=new.id,
                commit=commit,
            )
            self.on_change(new.id)
            return new

    def reconsider(self, commits: Collection[str]) -> None:
        """These are on the target, so a submission that seemed to bring them was misjudged."""
        carriers = tuple(row.submission for row in self._store.carried.find(commit=tuple(commits)))
        for submission in self._table.find(id=carriers, state=State.QUEUED):
            self.on_change(submission.id)

    def open_for(self, task: Task) -> list[Submission]:
        return [each for each in self._table.find(task_id=task.id) if each.state in OPEN]

    def refuse(self, id: int, refusal: Refusal) -> None:
        submission = self._table[id]
        if submission.state is State.QUEUED:
            self.turn_down(submission, refusal)

    def turn_down(self, submission: Submission, refusal: Refusal) -> Submission:
        changed = self._change(
            submission, refusal.state, refusal.message, reason=refusal.reason, detail=refusal.detail
        )
        if refusal.state is State.HELD:
            self._core.notify("held", refusal.message, task=submission.task, reason=refusal.reason)
        return changed

    def label(self, id: int, review: str | None) -> None:
        if self._table[id].review != review:
            with self._store.transaction():
                self._table.update(id, review=review)

    def land(self, landing: Landing) -> None:
        # Whatever its state: a push that was given up for lost can still arrive.
        submission = self._table[landing.submission]
        if submission.state is not State.LANDED:
            numbers = f" as {', '.join(landing.tickets)}" if landing.tickets else ""
            text = f"Landed on {self._core.config.target}{numbers} in {landing.commit[:10]}."
            self._change(submission, State.LANDED, text, landing=landing)
            self._allocator.mark_landed(landing, submission.task)

    def cancel(self, task: Task) -> list[Submission]:
        waiting = self.open_for(task)
        if any(each.id in self.in_flight for each in waiting):
            raise Error(
                "being_pushed",
                f"{task.name} is in a push whose outcome is not known yet.",
                "Wait for the push to end; `coordinatord status` shows it.",
            )
        return [self._change(each, State.CANCELLED, "Cancelled.") for each in waiting]

    def approve(self, task: Task) -> Submission:
        held = [each for each in self.open_for(task) if each.state is State.HELD]
        if not held:
            raise Error("not_held", f"{task.name} has no held submission.", "coordinatord status")
        one = held[-1]
        waived = [*one.approved, *one.detail.get("reasons", [one.reason])]
        text = f"Approved {one.commit[:10]} despite {', '.join(waived)}."
        return self._change(one, State.QUEUED, text, "operator", "approved", approved=waived)

    def note_flake(self, id: int, gate: str) -> None:
        submission = self._table[id]
        with self._store.transaction():
            self._table.update(id, flakes=submission.flakes + 1)
            text = f"Gate {gate} failed, then passed on the rerun."
            self._core.record("flake", text, submission.task, submission=id, gate=gate)

    def _change(
        self,
        submission: Submission,
        state: State,
        text: str,
        author: Author = "daemon",
        kind: str | None = None,
        **fields: Any,
    ) -> Submission:
        fields = {"reason": None, "detail": {}, "seen": False} | fields
        decided = None if state is State.QUEUED else time.time()
        with self._store.transaction():
            changed = self._table.update(
                submission.id, state=state, message=text, decided=decided, **fields
            )
            facts = {key: changed.detail[key] for key in _LOGGED if changed.detail.get(key)}
            self._core.record(
                kind or state.value,
                text,
                submission.task,
                author,
                submission=submission.id,
                commit=changed.landing.commit if changed.landing else changed.commit,
                reason=changed.reason,
                **facts,
            )
        if signal := self._watchers.pop(submission.id, None):
            signal.notify()
        self.on_change(submission.id)
        return changed

    async def wait(self, id: int, timeout: float) -> Submission:
        with anyio.move_on_after(timeout):
            while self._table[id].state is State.QUEUED:
                await self._watchers.setdefault(id, Signal()).wait()
        return self._table[id]

    def mark_seen(self, submission: Submission) -> None:
        if submission.state is State.REJECTED and not submission.seen:
            with self._store.transaction():
                self._table.update(submission.id, seen=True)

    def landed_since(self, moment: float, besides: Task) -> Iterable[str]:
        recent = self._table.newest(200, state=State.LANDED, decided__above=moment)
        return dict.fromkeys(each.task for each in recent if each.task_id != besides.id)


_LOGGED = ("files", "output", "lines", "gate")


def _about_review(submission: Submission) -> str:
    return f" Review: {submission.review}." if submission.review else ""


def outcome(submission: Submission) -> Json:
    """A submission as its agent is told of it."""
    landing, state = submission.landing, submission.state
    message = {
        State.QUEUED: f"Queued {submission.commit[:10]}.",
        State.HELD: f"Held for the operator ({submission.reason}). {submission.message}",
        State.REJECTED: f"Rejected ({submission.reason}). {submission.message}",
    }.get(state, submission.message)
    next_step = {
        State.QUEUED: "agents-shim wait",
        State.HELD: f"Ask the operator to run: coordinatord approve {shlex.quote(submission.task)}",
    }.get(state)
    return {
        "id": submission.id,
        "task": submission.task,
        "state": state.value,
        "reason": submission.reason,
        "commit": landing.commit if landing else submission.commit,
        "submitted_commit": submission.commit,
        "tickets": landing.tickets if landing else [],
        "review": submission.review,
        "flakes": submission.flakes,
        "message": message + _about_review(submission),
        "next": next_step,
        **submission.detail,
        "exit": _EXIT.get(state, REFUSED),
    }
