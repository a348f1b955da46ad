"""What a client's hooks report when an agent waits for a person, and when it goes on.

While an agent waits, its session has a file. So the hook that follows every tool call starts Python
only then.
"""

from __future__ import annotations

import time
from pathlib import Path

from msgspec.structs import replace

from agents_shim.protocol import WAITING_FOLDER, Json
from agents_shim.text import redact
from coordinatord.daemon.api.base import Call, SessionId, Word, operation
from coordinatord.store.outcomes import State
from coordinatord.store.records import Agent, Task, TmuxPane, Wait, WaitKind
from coordinatord.views.attention import describe_wait


def _marker(call: Call, session: str) -> Path:
    return call.daemon.layout.state / WAITING_FOLDER / session


def _waits_in(call: Call, session: str) -> list[tuple[Task, Wait]]:
    waits = ((task, task.agent and task.agent.wait) for task in call.daemon.store.tasks.live())
    return [(task, wait) for task, wait in waits if wait and wait.session == session]


def _store(call: Call, task: Task, wait: Wait | None) -> None:
    store = call.daemon.store
    with store.transaction():
        agent = store.tasks[task.id].agent or Agent()
        store.tasks.update(task.id, agent=replace(agent, wait=wait))


async def _has_handed_everything_in(call: Call, task: Task) -> bool:
    last = call.daemon.store.submissions.last_of_task(task.id)
    if not last or last.state in (State.REJECTED, State.CANCELLED):
        return False
    changed = await call.daemon.activity.changed_files(task)
    return not changed.uncommitted and (changed.head == last.commit or not changed.committed)


@operation("agent_waits")
async def agent_waits(
    call: Call,
    session: SessionId,
    subagent: Word,
    kind: WaitKind,
    text: Word,
    pane: TmuxPane | None = None,
    command: Word = "",
    is_unanswered: bool = False,
) -> Json:
    """`is_unanswered` is the client's own reminder, so the operator is not at that terminal."""
    task, wait = call.task, Wait(kind, redact(text), time.time(), session, subagent, pane, command)
    if is_unanswered:
        # The reminder says less than the prompt did, and does not name the subagent that asked.
        for asker, earlier in _waits_in(call, session):
            if (earlier.kind == "instructions") == (kind == "instructions"):
                task, wait = asker, earlier
    if wait.kind == "instructions" and await _has_handed_everything_in(call, task):
        _store(call, task, None)
        return {}
    _marker(call, session).parent.mkdir(exist_ok=True)
    _marker(call, session).touch()
    _store(call, task, replace(wait, is_announced=is_unanswered))
    if is_unanswered and not wait.is_announced:
        headline = describe_wait(replace(wait, text=""))
        call.daemon.log.record("waiting", headline, task, output=wait.text)
        call.daemon.log.notify("waiting", describe_wait(wait), task=task.name, reason=wait.kind)
    return {}


@operation("agent_goes_on")
async def agent_goes_on(
    call: Call, session: SessionId, subagent: Word, with_subagents: bool = False
) -> Json:
    for task, wait in _waits_in(call, session):
        if with_subagents or wait.subagent == subagent:
            _store(call, task, None)
    if not _waits_in(call, session):
        _marker(call, session).unlink(missing_ok=True)
    return {}
