"""Tells a hold that will end by itself from one that needs the operator."""

from __future__ import annotations

from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import Submission, Task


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
