"""What `coordinatord run` keeps in the daemon, so that it needs no state of its own."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Annotated

import msgspec

from agents_shim.protocol import Json
from agents_shim.text import redact, tail
from coordinatord.daemon.api.base import Call, Count, Prose, Word, operation
from coordinatord.models import calls
from coordinatord.store.database import Store
from coordinatord.store.records import PlanFailure, Submission, Task, TaskName, WriterState
from coordinatord.views.answers import outcome
from coordinatord.views.entries import provenance

MAX_EVIDENCE = 50
Amount = Annotated[float, msgspec.Meta(ge=0)]


@operation("plan_task")
async def plan_task(call: Call, name: Word, spec: Prose) -> Json:
    """Tell a task's history. With another spec it counts as another task."""
    daemon, store = call.daemon, call.daemon.store
    daemon.cleanup.notice_endings()
    namesakes, live = store.tasks.named(name), store.tasks.live_named(name)
    same = [task for task in namesakes if task.spec == redact(spec)]
    task, landed = next(
        ((each, found) for each in same if (found := _landed(store, each))), (None, None)
    )
    has_begun = live in same
    last = store.submissions.last_of_task(live.id) if live else None
    writer = (live.writer if live and has_begun else None) or WriterState()
    return {
        "live": bool(live),
        "begun": has_begun,
        "agent": live.agent.pid if live and live.agent and not live.agent.ended else None,
        "landed": landed and outcome(landed),
        "done": bool(task and task.finished),
        "evidence": _evidence(store, task) if task else [],
        "submission": last.id if last else None,
        "conversation": live.agent.session if live and live.agent else None,
        "call": writer.last_call,
        "cut_short": writer.is_in_call or not writer.last_call or bool(writer.last_call["stop"]),
        "judging_cost": sum(each.judging_cost for each in namesakes),
        "tip": daemon.tip.commit,
    }


def _landed(store: Store, task: Task) -> Submission | None:
    """Return the task's last landing under the spec that it has now."""
    last = store.submissions.last_landed_of_task(task.id)
    return last if last and last.spec_revision == task.spec_revision else None


def _evidence(store: Store, task: Task) -> list[Json]:
    found = store.entries.evidence_of(task.id, MAX_EVIDENCE)
    return [
        {"text": each.text, "source": f"{each.data['source']}; {provenance(each)}"}
        for each in found
    ]


async def _record(
    call: Call,
    kind: str,
    text: str,
    name: str | None,
    changes: Callable[[Task], Json],
    **data: object,
) -> Json:
    """Add an entry to the log, and make the same change to the task, if it exists."""
    store = call.daemon.store

    def store_both() -> Json:
        about = TaskName(None, name) if name else None
        for task in store.tasks.named(name)[:1] if name else ():
            about = store.tasks.update(task.id, **changes(task)).as_name
        return {"seq": call.daemon.log.record(kind, text, about, "operator", **data).seq}

    return await call.once(store_both)


@operation("plan_attempt")
async def plan_attempt(call: Call, name: Word, agent: Word, attempt: Count) -> Json:
    def changes(task: Task) -> Json:
        return {
            "plan_failure": None,
            "writer": WriterState(task.writer.last_call if task.writer else None, is_in_call=True),
        }

    return await _record(call, "attempt", f"{agent} begins attempt {attempt}.", name, changes)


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
    facts = {"agent": agent, "stop": stop, "session": session, "session_cost": session_cost}
    return await _record(
        call,
        "writer",
        f"{agent} {ending} ({calls.took(seconds, cost)}).",
        name,
        lambda _: {"writer": WriterState(facts)},
        **facts,
        seconds=round(seconds, 3),
        cost=cost,
        turns=turns,
        output=tail(output),
    )


@operation("plan_failure")
async def plan_failure(call: Call, name: Word, stage: Word, message: Prose) -> Json:
    text = f"Failed at the {stage} stage."
    failure = PlanFailure(stage, redact(message), time.time())
    return await _record(
        call,
        "task_failed",
        text,
        name,
        lambda _: {"plan_failure": failure},
        stage=stage,
        output=failure.message,
    )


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
    answer = await _record(
        call, "plan", f"{plan}: {message}", None, lambda _: {}, plan=plan, **facts
    )
    call.daemon.log.notify("plan_ended", f"{plan}: {message}", plan=plan, **facts)
    return answer
