"""Every change of a submission's state, each with its entry in the work log."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import anyio
from msgspec.structs import replace

from agents_shim.protocol import USAGE, Error
from agents_shim.text import redact
from coordinatord.landing.change import covers
from coordinatord.review.panel import hold
from coordinatord.store.database import Store
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal, State
from coordinatord.store.records import Author, Carried, Landing, NumberedDraft, Submission, Task
from coordinatord.system.waiting import Signal
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.views.answers import approval_command, as_text, only_follows
from coordinatord.views.lenders import awaited_task, follows_queued_work, held_borrowers
from coordinatord.worklog.log import WorkLog

MAX_QUEUED = 2000
# An agent that is waiting, or is about to, reads a rejection within this time.
READING_SECONDS = 2.0
_LOGGED_DETAILS = ("files", "output", "lines", "gate")
_DISPUTABLE = (Reason.REVIEW_FAILED, Reason.REVIEW_ROUNDS, Reason.REVIEW_DISPUTED)


class Submissions:
    """Owns the state of every submission. Nothing else changes it."""

    def __init__(self, store: Store, log: WorkLog, allocator: TicketAllocator) -> None:
        self._store, self._table, self._log = store, store.submissions, log
        self._allocator = allocator
        self._watchers: dict[int, Signal] = {}
        self.on_change: Callable[[int], None] = lambda _: None
        """Called with the id of each changed submission, before the transaction has ended."""
        self.on_bump: Callable[[], None] = lambda: None
        self.in_flight: set[int] = set()
        """The submissions in a push whose outcome is not known yet."""

    def submit(self, draft: Submission, commits: Collection[str]) -> Submission:
        """Queue a submission in place of its task's earlier ones that are still waiting."""
        waiting = self._table.open_of_task(draft.task_id)
        for each in waiting:
            is_same = each.commit == draft.commit and each.target in (None, draft.target)
            if is_same and draft.commit_message in (None, each.commit_message):
                return each
        draft = replace(draft, commit_message=draft.commit_message or self.earlier_message(draft))
        if self._table.count_in_state(State.QUEUED) >= MAX_QUEUED:
            raise Error(
                "queue_full", f"The queue holds {MAX_QUEUED} submissions.", "Submit again later."
            )
        with self._store.transaction():
            for old in waiting:
                if old.id not in self.in_flight:
                    self._change(
                        old,
                        State.CANCELLED,
                        f"Replaced by {draft.commit[:10]}.",
                        reason=Reason.SUPERSEDED,
                        detail={"was_held": old.state is State.HELD},
                        seen=True,
                    )
            task = self._store.tasks.update(draft.task_id, plan_failure=None)
            new = self._table.add(
                replace(draft, submitted=time.time(), spec_revision=task.spec_revision)
            )
            for commit in {new.commit, *commits}:
                self._store.carried.add(Carried(submission=new.id, commit=commit))
            text = f"Submitted {new.commit[:10]}." + (
                f" Review: {new.review}." if new.review else ""
            )
            self._log.record("submitted", text, task, submission=new.id, commit=new.commit)
            self.on_change(new.id)
            return new

    def earlier_message(self, draft: Submission) -> str | None:
        """Return the task's last message if it still serves: for that work, or for its repair."""
        last = self._table.last_of_task(draft.task_id)
        if not last or last.state in (State.LANDED, State.CANCELLED):
            return None
        if last.id in self.in_flight and last.commit != draft.commit:
            return None
        return last.commit_message

    def judge_again(self, task: Task) -> None:
        """Send a task's queued submissions through admission again, since its spec has changed."""
        for each in self._table.open_of_task(task.id):
            if each.state is State.QUEUED and each.id not in self.in_flight:
                self.on_change(each.id)

    def note_on_target(self, commits: Collection[str]) -> None:
        """These commits came from outside, so a submission that carries them now brings less."""
        for submission in self._carriers_of(commits):
            if submission.state is State.QUEUED:
                self.on_change(submission.id)
        self._judge_borrowers_again(commits)

    def _carriers_of(self, commits: Collection[str]) -> list[Submission]:
        return self._table.with_ids(
            {row.submission for row in self._store.carried.of_commits(commits)}
        )

    def note_finished(self, task: Task) -> None:
        """The task will land nothing more, so work that waited for it now needs the operator."""
        self._judge_borrowers_again((), task.id)

    def _judge_borrowers_again(self, commits: Collection[str], task_id: int | None = None) -> None:
        """Queue what was held for carrying these commits, or any of this task's."""
        for held in held_borrowers(self._store):
            if any(
                each.commit in commits or (task_id and each.task_id == task_id)
                for each in held.borrowed
            ):
                text = "It is judged again, since the work that it builds on has left the queue."
                self._change(held, State.QUEUED, text)

    def refuse(self, id: int, refusal: Refusal) -> None:
        """Reject or hold a submission, unless it has left the queue meanwhile."""
        if (submission := self._table[id]).state is State.QUEUED:
            self._turn_down(submission, refusal)

    def _turn_down(self, submission: Submission, refusal: Refusal) -> Submission:
        fields: dict[str, Any] = {"reason": refusal.reason, "detail": refusal.detail}
        if Reason.FOREIGN_COMMITS in refusal.detail.get("reasons", ()) and (
            lender := awaited_task(self._store, submission)
        ):
            fields["detail"] = refusal.detail | {"follows": lender.name}
        if refusal.judged_change is not None:
            fields["judged_change"] = refusal.judged_change
            if not covers(submission.judged_change or refusal.judged_change, refusal.judged_change):
                fields["approved"] = []
        if refusal.reason is Reason.SILENCES_TESTS:
            fields["silenced_tests"] = [*submission.silenced_tests, *refusal.detail["tests"]]
        with self._store.transaction():
            changed = self._change(submission, refusal.state, refusal.message, **fields)
            task = self._store.tasks[submission.task_id]
            rounds = task.review_rounds + (refusal.reason is Reason.REVIEW_FAILED)
            self._store.tasks.update(task.id, review_rounds=rounds, last_failure=as_text(changed))
        if refusal.state is State.HELD and not (
            only_follows(changed) or follows_queued_work(self._store, changed)
        ):
            self._log.notify("held", refusal.message, task=task.name, reason=refusal.reason)
        elif refusal.state is State.REJECTED:
            self._log.notify_unless(
                lambda: self._table[changed.id].seen,
                READING_SECONDS,
                "rejected",
                refusal.message,
                task=task.name,
                reason=refusal.reason,
            )
        return changed

    def _is_on_its_way(self, submission: Submission) -> bool:
        return submission.state is State.QUEUED or follows_queued_work(self._store, submission)

    def dispute(self, task: Task, number: int, why: str) -> Submission:
        """Put the task's last submission before the operator, with the writer's objection."""
        last = self._table.last_of_task(task.id)
        if not last or last.reason not in _DISPUTABLE:
            text = "This task's last submission has not failed a review."
            raise Error("nothing_to_dispute", text, "agents-shim status")
        detail = {key: value for key, value in last.detail.items() if key != "next"}
        if not 1 <= number <= len(detail["lines"]):
            text = f"The findings go from 1 to {len(detail['lines'])}."
            raise Error("usage", text, "agents-shim wait", USAGE)
        self._log.record("dispute", why, task, "agent", submission=last.id, finding=number)
        disputes = detail["disputes"] = detail.get("disputes", {}) | {str(number): redact(why)}
        detail["output"] = "\n".join(
            f"On {n}, the writer says: {said}" for n, said in disputes.items()
        )
        text = f"Its writer disputes finding {', '.join(disputes)}."
        if rest := [str(n) for n in range(1, detail["blocking"] + 1) if str(n) not in disputes]:
            text += f" Approving it also waives finding {', '.join(rest)}."
        return self._turn_down(last, hold(Reason.REVIEW_DISPUTED, text, **detail))

    def mark_landed(self, landing: Landing, target: str) -> None:
        # Whatever its state, since a push that was given up for lost can still arrive.
        submission = self._table[landing.submission]
        if submission.state is State.LANDED:
            return
        numbers = f" as {', '.join(landing.tickets)}" if landing.tickets else ""
        text = f"Landed on {target}{numbers} in {landing.commit[:10]}."
        detail = {"lines": landing.notes} if landing.notes else {}
        self._change(submission, State.LANDED, text, landing=landing, target=target, detail=detail)
        task = self._store.tasks.update(submission.task_id, review_rounds=0)
        if not self._table.open_of_task(task.id):
            self._store.tasks.update(task.id, bumped=None)
        self._mark_reverted(submission, is_reverted=True)
        self._allocator.mark_landed(landing, submission.as_name)
        for path in landing.renames:
            self._store.numbered_drafts.add(NumberedDraft(submission=submission.id, path=path))

    def _mark_reverted(self, revert: Submission, is_reverted: bool) -> None:
        """Mark the landings that a revert took back, or unmark them if it was itself reverted."""
        asked = self._store.tasks[revert.task_id].revert
        for each in self._table.with_ids(asked.submissions if asked else ()):
            if bool(each.reverted_by) == is_reverted:
                continue
            assert each.landing
            self._table.update(each.id, reverted_by=revert.id if is_reverted else None)
            kind = "reverted" if is_reverted else "restored"
            text = f"Its landing {each.landing.commit[:10]} was {kind}."
            self._log.record(kind, text, each, submission=each.id)
            self._mark_reverted(each, not is_reverted)

    def note_removed(self, commits: Collection[str]) -> None:
        """A rewind took these commits off the target, so a revert among them no longer holds."""
        for each in reversed(self._table.in_state(State.LANDED)):
            if each.landing and each.landing.commit in commits:
                self._mark_reverted(each, is_reverted=False)

    def bump(self, task: Task) -> None:
        with self._store.transaction():
            self._store.tasks.update(task.id, bumped=time.time())
            self._log.record("bumped", "It goes first until it has landed.", task, "operator")
        self.on_bump()

    def cancel(
        self, task: Task, why: str | None = None, by_operator: bool = False
    ) -> list[Submission]:
        waiting = self._table.open_of_task(task.id)
        if any(each.id in self.in_flight for each in waiting):
            raise Error(
                "being_pushed",
                f"{task.name} is in a push whose outcome is not known yet.",
                "Wait for the push to end; `coordinatord status` shows it.",
            )
        by_whom = " by the operator" if by_operator else ""
        text = f"Cancelled{by_whom}: {' '.join(why.split())}" if why else "Cancelled."
        detail: dict[str, object] = {"by_operator": True} if by_operator else {}
        if by_operator and why:
            detail["next"] = f"If that asks for a change, make it, {RESUBMIT}."
        return [
            self._change(
                each,
                State.CANCELLED,
                redact(text),
                detail=detail or ({"was_held": True} if each.state is State.HELD else {}),
                seen=not why,
            )
            for each in waiting
        ]

    def approve(self, task: Task, commit: str | None) -> Submission:
        """Let a held submission go on. `commit` is the one that the operator looked at."""
        held = self._table.last_of_task(task.id)
        if not held or held.state is not State.HELD:
            raise Error("not_held", f"{task.name} has no held submission.", "coordinatord status")
        earlier = self._table.of_task(task.id)[:-1]
        is_replaced = not held.commit.startswith(commit) if commit else _replaces_held_one(earlier)
        if is_replaced:
            raise Error(
                "replaced",
                f"{task.name} has submitted another commit since it was held: {held.commit[:10]}.",
                f"Read that one with `coordinatord diff {shlex.quote(task.name)}`, then run: "
                f"{approval_command(held)}",
            )
        waived = [*held.approved, *self._reasons_to_waive(task, held)]
        text = f"Approved {held.commit[:10]} despite {', '.join(waived)}."
        return self._change(held, State.QUEUED, text, "operator", "approved", approved=waived)

    def _reasons_to_waive(self, task: Task, held: Submission) -> Sequence[Reason]:
        """Landing the work that a task was started from takes an approval of its own.

        That work may have been rejected or cancelled since the operator last looked.
        """
        reasons: list[Reason] = held.detail.get("reasons", [held.reason])
        if not task.builds_on:
            return reasons
        if own_reasons := [each for each in reasons if each != Reason.FOREIGN_COMMITS]:
            return own_reasons
        if lender := awaited_task(self._store, held):
            text = f"{task.name} needs no approval: it lands by itself after {lender.name}."
            raise Error("follows", text, f"coordinatord show {shlex.quote(lender.name)}")
        return reasons

    def note_gated_while_held(self, held: Submission, result: str) -> None:
        """Store what the gates said of a held submission, unless it has changed since."""
        if self._table[held.id] == held:
            with self._store.transaction():
                self._table.update(held.id, detail=held.detail | {"gates": result})
                self._log.record("checked", result, held, submission=held.id)

    def reject_held(self, held: Submission, refusal: Refusal) -> None:
        if self._table[held.id] == held:
            refusal.detail["was_held"] = True
            self._turn_down(held, refusal)

    def note_suspicion(self, id: int, message: str | None, detail: dict[str, object]) -> None:
        """Let the agent see a failure before the blame is certain. None takes that back."""
        if self._table[id].state is not State.QUEUED:
            return
        with self._store.transaction():
            suspected = self._table.update(
                id, detail={"suspicion": message, **detail} if message else {}
            )
            if message:
                self._log.record(
                    "suspected", f"Set aside for a rerun: {message}", suspected, submission=id
                )
        if signal := self._watchers.pop(id, None):
            signal.notify()

    def note_flake(self, id: int, gate: str, tests: Collection[str]) -> None:
        with self._store.transaction():
            submission = self._table.update(id, flakes=self._table[id].flakes + 1)
            text = f"Gate {gate} failed, then passed on the rerun."
            self._log.record("flake", text, submission, submission=id, gate=gate, lines=list(tests))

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
            self._log.record(
                kind or state.value,
                text,
                submission,
                author,
                submission=submission.id,
                commit=changed.landing.commit if changed.landing else changed.commit,
                reason=changed.reason,
                **{key: changed.detail[key] for key in _LOGGED_DETAILS if changed.detail.get(key)},
            )
        self.on_change(submission.id)
        self._wake_waiters(submission)
        if state is State.HELD:
            for held in held_borrowers(self._store):  # Their wait may no longer end by itself.
                self._wake_waiters(held)
        elif state is not State.QUEUED and changed.reason is not Reason.SUPERSEDED:
            landed = self._store.carried.commits_of(changed.id) if state is State.LANDED else ()
            self._judge_borrowers_again(landed, changed.task_id)
        return changed

    def _wake_waiters(self, submission: Submission) -> None:
        if signal := self._watchers.pop(submission.id, None):
            signal.notify()

    async def wait(self, id: int, timeout: float, known_suspicion: str | None = None) -> Submission:
        """Return once it has left the queue, or has a suspicion other than the known one.

        With None for that, only leaving the queue ends the wait.
        """
        with anyio.move_on_after(timeout):
            while self._is_on_its_way(submission := self._table[id]):
                suspicion = submission.detail.get("suspicion")
                if known_suspicion is not None and suspicion not in (None, known_suspicion):
                    break
                await self._watchers.setdefault(id, Signal()).wait()
        return self._table[id]

    def mark_seen(self, submission: Submission) -> None:
        if submission.state in (State.REJECTED, State.CANCELLED) and not submission.seen:
            with self._store.transaction():
                self._table.update(submission.id, seen=True)


def _replaces_held_one(earlier: Sequence[Submission]) -> bool:
    """Say whether the latest submissions include a held one on which the operator never decided."""
    for submission in reversed(earlier):
        if submission.landing or submission.approved or submission.detail.get("by_operator"):
            break
        if submission.detail.get("was_held"):
            return True
    return False
