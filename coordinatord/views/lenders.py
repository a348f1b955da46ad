"""Tells a hold that will end by itself from one that needs the operator.

A submission that carries another task's unlanded commits is a borrower, and that task its lender.
"""

from __future__ import annotations

from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason, State
from coordinatord.store.records import Submission, Task


def held_borrowers(store: Store) -> list[Submission]:
    held = store.submissions.in_state(State.HELD)
    return [each for each in held if Reason.FOREIGN_COMMITS in each.detail.get("reasons", ())]


def follows_queued_work(store: Store, submission: Submission) -> bool:
    """Say whether it is held only for work that is queued, after which it goes on by itself."""
    if submission.detail.get("reasons") != [Reason.FOREIGN_COMMITS]:
        return False
    lenders = [store.submissions.last_of_task(each.task_id or 0) for each in submission.borrowed]
    # A hold for an earlier target has no lender, and only the operator can end it.
    return bool(lenders) and all(each and each.state is State.QUEUED for each in lenders)


def awaited_task(store: Store, submission: Submission) -> Task | None:
    """Return the task that its own was started from, as long as that is on its way to landing."""
    origin = store.tasks[submission.task_id].builds_on
    if not origin or not all(each.task_id for each in submission.borrowed):
        return None
    lender, last = store.tasks[origin.task_id], store.submissions.last_of_task(origin.task_id)
    if lender.finished or (last and last.state in (State.REJECTED, State.CANCELLED)):
        return None
    # If it has landed since, and these commits were not part of that, they may never land.
    if last and last.landing and last.submitted > store.tasks[submission.task_id].started:
        return None
    return lender


def builds_on(store: Store, task: Task) -> str | None:
    """Name the task that this one was started from, until the work of either has landed."""
    if not task.builds_on or store.submissions.last_landed_of_task(task.id):
        return None
    lender = store.tasks[task.builds_on.task_id]
    landed = store.submissions.last_landed_of_task(lender.id)
    return None if landed and (landed.decided or 0) > task.started else lender.name
