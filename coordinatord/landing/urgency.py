"""Works out which submissions go first, because the operator has bumped their tasks."""

from __future__ import annotations

from coordinatord.store.database import Store


def urgent_submissions(store: Store) -> list[int]:
    """List the waiting submissions of bumped tasks, each after those that it builds on."""
    order: list[int] = []
    visited: set[int] = set()

    def add(task_id: int) -> None:
        if task_id in visited:
            return
        visited.add(task_id)
        if origin := store.tasks[task_id].builds_on:
            add(origin.task_id)
        for submission in store.submissions.open_of_task(task_id):
            # Borrowed commits are listed newest first, and the oldest has to land first.
            for borrowed in reversed(submission.borrowed):
                if borrowed.task_id:
                    add(borrowed.task_id)
            order.append(submission.id)

    for task in store.tasks.bumped():
        add(task.id)
    return order
