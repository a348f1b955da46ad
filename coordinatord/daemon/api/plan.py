"""What `coordinatord run` keeps in the daemon, so that it needs no state of its own."""

from __future__ import annotations

from typing import Annotated

import msgspec

from agents_shim.protocol import Json
from agents_shim.text import redact, tail
from coordinatord.daemon.api.base import Call, Count, Prose, Word, operation
from coordinatord.landing.submissions import outcome
from coordinatord.models import calls
from coordinatord.store.database import Store
from coordinatord.store.records import State, Submission, Task
from coordinatord.views.entries import provenance

MAX_EVIDENCE = 50
Amount = Annotated[float, msgspec.Meta(ge=0)]


@operation("plan_task")
async def plan_task(call: Call, name: Word, spec: Prose, since: Amount) -> Json:
    """Tell a task's past. With another spec it is another task, though it may share a worktree."""
    daemon, store = call.daemon, call.daemon.store
    daemon.cleanup.notice_endings()
    live = store.tasks.last(name=name, finished=None)
    same = store.tasks.newest(100, name=name, spec=redact(spec))
    task, landed = next(((t, s) for t in same if (s := _landed(store, t))), (None, None))
    after = _begun(store, live) if live and live in same else None
    last = (
        store.entries.last(task=name, kind=("attempt", "writer"), at__above=after)
        if after
        else None
    )
    written = store.entries.last(task=name, kind="writer", at__above=after) if after else None
    judged = store.entries.find(task=name, kind=("review", "advice"), at__above=since)
    return {
        "live": bool(live),
        "begun": bool(after),
        "agent": live.agent.pid if live and live.agent and not live.agent.ended else None,
        "landed": landed and outcome(landed),
        "done": bool(task and task.finished),
        "evidence": _evidence(store, task) if task else [],
        "call": written and written.data,
        "cut_short": not last or last.kind == "attempt" or bool(last.data["stop"]),
        "judging_cost": sum(entry.data["cost"] or 0 for entry in judged),
        "tip": daemon.publisher.tip,
    }


def _begun(store: Store, task: Task) -> float:
    """When the task got the spec that it has."""
    until = {"at__below": task.finished} if task.finished else {}
    change = store.entries.last(task=task.name, kind="spec", at__above=task.started, **until)
    return change.at if change else task.started


def _landed(store: Store, task: Task) -> Submission | None:
    begun = _begun(store, task)
    return store.submissions.last(task_id=task.id, state=State.LANDED, submitted__above=begun)


def _evidence(store: Store, task: Task) -> list[Json]:
    until = {"at__below": task.finished} if task.finished else {}
    found = store.entries.newest(
        MAX_EVIDENCE, task=task.name, kind="evidence", at__above=task.started, **until
    )
    return [{"text": e.text, "source": f"{e.data['source']}; {provenance(e)}"} for e in found[::-1]]


async def _record(call: Call, kind: str, text: str, task: str | None, **data: object) -> Json:
    core = call.daemon.core
    return await call.once(lambda: {"seq": core.record(kind, text, task, "operator", **data).seq})


@operation("plan_attempt")
async def plan_attempt(call: Call, name: Word, agent: Word, attempt: Count) -> Json:
    return await _record(call, "attempt", f"{agent} begins attempt {attempt}.", name)


@operation("plan_call")
async def plan_call(
    call: Call,
    name: Word,
    agent: Word,
    ending: Word,
    stop: Word | None,
    seconds: Amount,
    cost: Amount | None,
    turns: Count,
    session: Word | None,
    session_cost: Amount,
    output: Prose,
) -> Json:
    return await _record(
        call,
        "writer",
        f"{agent} {ending} ({calls.took(seconds, cost)}).",
        name,
        agent=agent,
        seconds=round(seconds, 3),
        cost=cost,
        turns=turns,
        stop=stop,
        session=session,
        session_cost=session_cost,
        output=tail(output),
    )


@operation("plan_failure")
async def plan_failure(call: Call, name: Word, stage: Word, message: Prose) -> Json:
    text = f"Failed at the {stage} stage."
    return await _record(call, "task_failed", text, name, stage=stage, output=redact(message))


@operation("plan_end")
async def plan_end(
    call: Call,
    plan: Word,
    message: Word,
    outcomes: dict[str, Word],
    seconds: Amount,
    agent_seconds: Amount,
    cost: Amount | None,
) -> Json:
    facts = {"outcomes": outcomes, "seconds": seconds, "agent_seconds": agent_seconds, "cost": cost}
    answer = await _record(call, "plan", f"{plan}: {message}", None, plan=plan, **facts)
    call.daemon.core.notify("plan_ended", f"{plan}: {message}", plan=plan, **facts)
    return answer
