"""Tells `coordinatord repair` which rejected tasks nobody is working on."""

from __future__ import annotations

import time
from pathlib import Path

import anyio.to_thread

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.daemon.api.base import Call, Pid, Word, operation
from coordinatord.daemon.wiring import Parts
from coordinatord.store.outcomes import Reason, State
from coordinatord.store.records import Submission, Task
from coordinatord.system import inspection
from coordinatord.tasks.names import find_task
from coordinatord.views.answers import outcome

# An agent whose process is unknown gets this long to act on a rejection that it has read.
GRACE_SECONDS = 300.0


@operation("repairable", waits=True)
async def repairable(call: Call, names: list[Word], pid: Pid, watching: bool) -> Json:
    """With no names, consider every rejected task. `pid` is the process that would repair them."""
    daemon, store = call.daemon, call.daemon.store
    daemon.cleanup.notice_endings()
    seq, tasks, left_alone = store.entries.last_number(), [], {}
    for task in [find_task(store, name) for name in names] or store.tasks.live():
        last = store.submissions.last_of_task(task.id)
        if task.finished or not last or last.state is not State.REJECTED:
            if names:
                left_alone[task.name] = "It has no rejected submission to repair."
            continue
        why = await _why_occupied(task, pid)
        if not why and watching:
            why = _why_not_by_itself(task, last)
        if not why and not names:
            why = await _why_only_by_name(daemon, task, last)
        if why:
            left_alone[task.name] = why
        elif store.submissions.last_of_task(task.id) == last:
            facts = {"id": task.id, "name": task.name, "spec": task.spec}
            tasks.append(facts | {"rejection": outcome(last)})
    return {"tasks": tasks, "left_alone": left_alone, "seq": seq}


def _has_known_process(task: Task) -> bool:
    return bool(task.agent and task.agent.pid)


async def _why_occupied(task: Task, caller: int) -> str | None:
    if task.agent and task.agent.pid:
        if task.agent.pid == caller:
            return None
        if not task.agent.ended:
            return f"Its agent (pid {task.agent.pid}) is still running."
    users = await anyio.to_thread.run_sync(inspection.working_in, Path(task.path), caller)
    return f"Its worktree is in use by {some(users)}." if users else None


def _why_not_by_itself(task: Task, last: Submission) -> str | None:
    """Say why a watch must leave a task to the operator, or to its agent."""
    if task.plan_failure:
        return "A writer has already given up on it."
    is_recent = time.time() - (last.decided or 0) < GRACE_SECONDS
    if last.seen and is_recent and not _has_known_process(task):
        return "Its agent has just read the rejection, and may be working on it."
    return None


async def _why_only_by_name(daemon: Parts, task: Task, last: Submission) -> str | None:
    if last.reason is Reason.NOTHING_TO_LAND:
        return "The target already has all of it."
    if last.reason is Reason.REQUEST_CLOSED:
        return "Someone closed its pull request. Name it to repair it anyway."
    if _has_known_process(task):
        return None
    try:
        changed = await daemon.activity.changed_files(task)
    except Error as error:
        return f"{error.message} Name it to repair it anyway."
    if changed.uncommitted or changed.head != last.commit:
        return "Someone has worked on it since the rejection. Name it to repair it anyway."
    return None
