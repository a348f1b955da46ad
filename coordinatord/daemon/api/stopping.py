"""What a client's hooks ask for as an agent stops, so that no outcome goes unread."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import anyio

from agents_shim.protocol import Json
from agents_shim.text import some
from coordinatord.daemon.api.base import Call, Timeout, operation
from coordinatord.store.outcomes import State
from coordinatord.store.records import Reminder, Submission, Task
from coordinatord.tasks.activity import ChangedFiles
from coordinatord.views.answers import outcome

MAX_REMINDERS_IN_A_ROW = 3
_UNDECIDED = "a submission that is"
# An agent that is waiting by itself gets this long to read the outcome, so it is not told twice.
HEAD_START_SECONDS = 0.2


class _Notice(NamedTuple):
    answer: Json
    commit: str
    matter: str
    """What it is about, as words that follow "was told of"."""


@operation("reminder")
async def reminder(call: Call, again: bool = False, has_waited: bool = False) -> Json:
    """Tell a stopping agent what it would leave behind, each thing once.

    `again` means that it has been kept from stopping since its user last spoke. `has_waited` means
    that the hook has waited for the decision, and that nothing can wake the agent later.
    """
    changed = await call.daemon.activity.changed_files(call.task)

    def choose(task: Task, last: Submission | None) -> _Notice | None:
        notice = _unread_rejection(last) or _unsubmitted(task, last, changed)
        return notice or (_undecided(task, last) if has_waited else None)

    return await _remind(call, again, choose)


@operation("wake_up")
async def wake_up(call: Call, again: bool = False) -> Json:
    """Tell an idle agent of a rejection that it has not read."""
    return await _remind(call, again, lambda _, last: _unread_rejection(last))


@operation("await_decision", waits=True)
async def await_decision(call: Call, timeout: Timeout, through_holds: bool = False) -> Json:
    """Return once the task's last submission is decided. It does not count as read."""
    daemon = call.daemon
    if (last := daemon.store.submissions.last_of_task(call.task.id)) and last.state.is_open:
        with anyio.move_on_after(timeout):
            await daemon.submissions.wait(last.id, timeout)
            # Every change of a submission's state comes with an entry in the log.
            while through_holds and daemon.store.submissions[last.id].state.is_open:
                await daemon.log.appended.wait()
            await anyio.sleep(HEAD_START_SECONDS)
    return {}


async def _remind(
    call: Call, again: bool, choose: Callable[[Task, Submission | None], _Notice | None]
) -> Json:
    daemon, task_id = call.daemon, call.task.id

    def remind() -> Json:
        task, last = daemon.store.tasks[task_id], daemon.store.submissions.last_of_task(task_id)
        in_a_row = task.reminder.in_a_row + 1 if task.reminder and again else 1
        # Notices that it is still waiting must not use up the reminder of its rejection.
        was_waiting = task.reminder and task.reminder.matter.startswith(_UNDECIDED)
        most = MAX_REMINDERS_IN_A_ROW + bool(was_waiting and _unread_rejection(last))
        if in_a_row > most or not (notice := choose(task, last)):
            return {}
        if last:
            daemon.submissions.mark_seen(last)
        text = f"Its agent was stopping or idle, and was told of {notice.matter}."
        daemon.log.record("reminded", text, task, commit=notice.commit, in_a_row=in_a_row)
        daemon.store.tasks.update(
            task.id, reminder=Reminder(notice.commit, in_a_row, notice.matter)
        )
        return notice.answer

    return await call.once(remind)


def _unread_rejection(last: Submission | None) -> _Notice | None:
    if last and last.state in (State.REJECTED, State.CANCELLED) and not last.seen:
        return _Notice(outcome(last), last.commit, "a rejection that it had not read")
    return None


def _unsubmitted(task: Task, last: Submission | None, changed: ChangedFiles) -> _Notice | None:
    mentioned = (task.reminder and task.reminder.commit, last and last.commit)
    if not changed.committed or task.read_only or changed.head in mentioned:
        return None
    answer = {
        "message": f"Your commits to {some(sorted(changed.committed))} are not submitted.",
        "next": "If the work is done, run `agents-shim submit --wait`; if not, say so.",
    }
    return _Notice(answer, changed.head, "commits that it had not submitted")


def _undecided(task: Task, last: Submission | None) -> _Notice | None:
    """A hold is mentioned once. A queued submission is mentioned after each wait for it."""
    if not last or not last.state.is_open:
        return None
    matter, before = f"{_UNDECIDED} {last.state}", task.reminder
    was_told = before and (before.commit, before.matter) == (last.commit, matter)
    if last.state is State.HELD and was_told:
        return None
    answer = outcome(last)
    answer["message"] += " Your work has not landed. If you end now, say so in your answer."
    return _Notice(answer, last.commit, matter)
