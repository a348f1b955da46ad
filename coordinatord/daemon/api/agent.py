"""What an agent may ask for about its task."""

from __future__ import annotations

import shlex

import msgspec

from agents_shim.protocol import USAGE, Error, Json
from agents_shim.rendering import say
from agents_shim.text import redact, some, tail
from coordinatord.daemon.api.base import Call, Pid, Prose, SessionId, Word, operation
from coordinatord.daemon.wiring import Parts
from coordinatord.store.records import Task
from coordinatord.tasks.building_on import origin_of
from coordinatord.tasks.names import find_task
from coordinatord.tasks.registry import StartRequest, require_may_act_on
from coordinatord.tasks.snapshot import snapshot
from coordinatord.views.answers import outcome
from coordinatord.views.lenders import builds_on
from coordinatord.worklog.evidence import describe_source


def describe(daemon: Parts, task: Task) -> Json:
    isolation = daemon.tasks.checkout(task).agent_environment()
    return {
        "task": task.name,
        "path": task.path,
        "branch": task.branch,
        "ticket": task.ticket,
        "spec": task.spec,
        "read_only": task.read_only,
        "target": str(daemon.config.target),
        "env": {"COORDINATORD_TASK": task.name} | isolation.variables,
        "program_folders": [str(folder) for folder in isolation.program_folders],
    }


@operation("start")
async def start(
    call: Call,
    name: Word,
    series: Word | None = None,
    spec: Prose | None = None,
    read_only: bool = False,
    from_task: Word | None = None,
) -> Json:
    origin, about_origin = None, list[str]()
    if from_task is not None:
        origin, about_origin = await origin_of(call.daemon.handover, name, from_task)
    request = StartRequest(name, series, spec, read_only, call.caller, origin)
    task, resumed, notes = await call.daemon.tasks.start(request)
    ticket = f", with ticket {task.ticket}" if task.ticket else ""
    return describe(call.daemon, task) | {
        "resumed": resumed,
        "lines": [*about_origin, *notes],
        "message": f"{'Resumed' if resumed else 'Started'} {task.name} on {task.branch}{ticket}.",
        "next": f"cd {shlex.quote(task.path)}",
    }


@operation("task")
async def own_task(call: Call) -> Json:
    return describe(call.daemon, call.task)


@operation("attach")
async def attach(
    call: Call,
    pid: Pid | None = None,
    vendor: Word | None = None,
    transcript: Word | None = None,
    session: SessionId | None = None,
) -> Json:
    task = call.daemon.tasks.attach(call.task, pid, vendor, transcript, session)
    return describe(call.daemon, task)


@operation("task_status")
async def task_status(call: Call, warns: bool = True) -> Json:
    daemon, queue = call.daemon, call.daemon.queue.describe()
    about_queue = f"queue: {queue['state']}" + (f": {queue['reason']}" if queue["reason"] else "")
    if not (task := call.caller):
        live = daemon.store.tasks.live()
        return {
            "task": None,
            "tasks": [describe(daemon, each) for each in live],
            "queue": queue,
            "message": f"Not in a task. Live tasks: {len(live)}.",
            "lines": [*(f"{each.name}  {each.path}" for each in live), about_queue],
            "next": "agents-shim start NAME",
        }
    changed = await daemon.activity.changed_files(task)
    # A warning is given once, so a plan's runner leaves it for the writer.
    looks = warns and changed.files and not changed.operation
    warning = (await daemon.forecast.current_warning(task) if looks else None) or {}
    last = daemon.store.submissions.last_of_task(task.id)
    told = outcome(last) if last else {}
    told.pop("exit", None)
    tickets = [each.ticket for each in daemon.store.tickets.reserved_by(task.id)]
    unsubmitted = bool(changed.committed) and not (last and last.commit == changed.head)
    next_step = "agents-shim submit --wait" if unsubmitted else told.get("next")
    if changed.operation:
        next_step = (
            "Resolve any conflicts, `git add` those files, and run "
            f"`GIT_EDITOR=true git {changed.operation} --continue`."
        )
    facts = {
        "spec": task.spec,
        "builds on": builds_on(daemon.store, task),
        "in progress": changed.operation and f"a {changed.operation}",
        "reserved": some(tickets),
        "uncommitted": some(sorted(changed.uncommitted)),
        "not landed": some(sorted(changed.committed)),
        "last submission": told.get("message"),
        "warning": warning.get("message"),
    }
    if last:
        daemon.submissions.mark_seen(last)
    return describe(daemon, task) | {
        "commit": changed.head,
        "reserved": tickets,
        "uncommitted": sorted(changed.uncommitted),
        "unlanded": sorted(changed.committed),
        "conflicts": warning.get("files", []),
        "submission": told or None,
        "queue": queue,
        "message": f"Task {task.name}{' (read-only)' if task.read_only else ''} on {task.branch}.",
        "lines": [*(f"{name}: {fact}" for name, fact in facts.items() if fact), about_queue],
        "output": told.get("output"),
        "next": warning.get("next", next_step),
    }


@operation("ticket")
async def ticket(call: Call, series: Word) -> Json:
    def reserve() -> Json:
        reserved = call.daemon.allocator.reserve(series, call.caller)
        return {"ticket": reserved.ticket, "message": reserved.ticket}

    await call.daemon.tip.refresh_if_old()
    return await call.once(reserve)


class CommandRun(msgspec.Struct, forbid_unknown_fields=True):
    status: int | None
    output: Prose


@operation("evidence")
async def evidence(call: Call, text: Prose, source: Prose, run: CommandRun | None = None) -> Json:
    task, source = call.task, source.strip()
    if not (text.strip() and source):
        raise Error(
            "usage",
            "Evidence needs a statement and a source.",
            "agents-shim evidence --help",
            USAGE,
        )
    checkout = call.daemon.tasks.intact_checkout(task)
    git, note = checkout.git, ""
    if run:
        state = await snapshot(checkout)
        facts = {"source_kind": "run", "status": run.status, "output": tail(run.output)}
        facts |= {"commit": state.head, "dirty": bool(state.dirty)}
        note = " It timed out." if run.status is None else f" It exited with status {run.status}."
    else:
        facts = await describe_source(git, source) | {"commit": await git.resolve("HEAD")}
        note = " Its source was not found, and is marked so." if facts["found"] is False else ""

    def append() -> Json:
        entry = call.daemon.log.record(
            "evidence", text, task, "agent", source=redact(source), **facts
        )
        if run and run.status != 0:
            call.daemon.store.tasks.update(
                task.id, last_failure=say({"message": entry.text, **facts})
            )
        return {"seq": entry.seq, **facts, "message": f"Recorded as entry {entry.seq}.{note}"}

    return await call.once(append)


@operation("sync")
async def sync(call: Call) -> Json:
    async with call.daemon.tasks.locks[call.task.name]:
        answer = await call.daemon.syncer.sync(call.task)
        call.daemon.forecast.note_synced(call.task)
        return answer


@operation("finish")
async def finish(
    call: Call, name: Word | None = None, force: bool = False, pid: Pid | None = None
) -> Json:
    # A finished task is still found, so that a request repeated after a restart succeeds.
    store = call.daemon.store
    task = find_task(store, name) if name else store.tasks.newest_at(call.worktree) or call.task
    require_may_act_on(call.caller, task)
    answer = await call.daemon.finisher.finish(task, force, pid)
    if task.path == call.worktree:
        home = shlex.quote(str(call.daemon.layout.checkout))
        answer["lines"].append(f"This folder is gone: cd {home}")
    return answer
