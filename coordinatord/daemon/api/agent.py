"""What an agent may ask for."""

from __future__ import annotations

import shlex

import anyio
import msgspec

from agents_shim.protocol import REFUSED, UNDECIDED, USAGE, WAIT_SECONDS, Error, Json
from agents_shim.text import redact, some, tail
from coordinatord.daemon.api.base import Call, Count, Pid, Prose, Timeout, Word, operation
from coordinatord.daemon.wiring import Parts
from coordinatord.landing import messages
from coordinatord.landing.admission import holds
from coordinatord.landing.candidates.builder import Candidate
from coordinatord.landing.submissions import outcome
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import Task
from coordinatord.system.layout import submission_ref
from coordinatord.tasks.names import find_task
from coordinatord.tasks.snapshot import snapshot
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
        "target": str(daemon.core.config.target),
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
) -> Json:
    task, resumed, notes = await call.daemon.tasks.start(name, series, spec, read_only)
    ticket = f", with ticket {task.ticket}" if task.ticket else ""
    return describe(call.daemon, task) | {
        "resumed": resumed,
        "lines": notes,
        "message": f"{'Resumed' if resumed else 'Started'} {task.name} on {task.branch}{ticket}.",
        "next": f"cd {shlex.quote(task.path)}",
    }


@operation("task")
async def own_task(call: Call) -> Json:
    return describe(call.daemon, call.task)


@operation("attach")
async def attach(
    call: Call, pid: Pid | None = None, vendor: Word | None = None, transcript: Word | None = None
) -> Json:
    return describe(call.daemon, call.daemon.tasks.attach(call.task, pid, vendor, transcript))


@operation("task_status")
async def task_status(call: Call) -> Json:
    daemon, queue = call.daemon, call.daemon.queue.describe()
    about_queue = f"queue: {queue['state']}" + (f": {queue['reason']}" if queue["reason"] else "")
    if not (task := daemon.tasks.at(call.worktree)):
        live = daemon.tasks.live()
        return {
            "task": None,
            "tasks": [describe(daemon, each) for each in live],
            "queue": queue,
            "message": f"Not in a task. Live tasks: {len(live)}.",
            "lines": [*(f"{each.name}  {each.path}" for each in live), about_queue],
            "next": "agents-shim start NAME",
        }
    changed = await daemon.activity.changed_files(task)
    last = daemon.store.submissions.last(task_id=task.id)
    told = outcome(last) if last else {}
    told.pop("exit", None)
    tickets = [each.ticket for each in daemon.store.tickets.find(task=task.name, state="reserved")]
    unsubmitted = bool(changed.committed) and not (last and last.commit == changed.head)
    facts = {
        "spec": task.spec,
        "reserved": some(tickets),
        "uncommitted": some(sorted(changed.uncommitted)),
        "not landed": some(sorted(changed.committed)),
        "last submission": told.get("message"),
    }
    if last:
        daemon.submissions.mark_seen(last)
    return describe(daemon, task) | {
        "commit": changed.head,
        "reserved": tickets,
        "uncommitted": sorted(changed.uncommitted),
        "unlanded": sorted(changed.committed),
        "submission": told or None,
        "queue": queue,
        "message": f"Task {task.name}{' (read-only)' * task.read_only} on {task.branch}.",
        "lines": [*(f"{name}: {fact}" for name, fact in facts.items() if fact), about_queue],
        "output": told.get("output"),
        "next": "agents-shim submit --wait" if unsubmitted else told.get("next"),
    }


@operation("ticket")
async def ticket(call: Call, series: Word) -> Json:
    def reserve() -> Json:
        task = call.daemon.tasks.at(call.worktree) if call.worktree else None
        reserved = call.daemon.allocator.reserve(series, task.name if task else None)
        return {"ticket": reserved.ticket, "message": reserved.ticket}

    await call.daemon.publisher.glance()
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
    checkout = call.daemon.tasks.intact(task)
    git, note = checkout.git, ""
    if run:
        state = await snapshot(checkout)
        facts = {"source_kind": "run", "status": run.status, "output": tail(run.output)}
        facts |= {"commit": state.head, "dirty": bool(state.dirty)}
        note = " It timed out." if run.status is None else f" It exited with status {run.status}."
    else:
        facts = await describe_source(git, source) | {"commit": await git.resolve("HEAD")}
        note = " Its source was not found, and is marked so." * (facts["found"] is False)

    def append() -> Json:
        core = call.daemon.core
        entry = core.record("evidence", text, task.name, "agent", source=redact(source), **facts)
        return {"seq": entry.seq, **facts, "message": f"Recorded as entry {entry.seq}.{note}"}

    return await call.once(append)


@operation("submit")
async def submit(call: Call) -> Json:
    daemon, task = call.daemon, call.task
    if task.read_only:
        raise Error(
            "read_only",
            f"{task.name} is read-only: it can give evidence but not submit.",
            "Start another task for the change.",
        )
    async with daemon.tasks.locks[task.name]:
        work, merged = await daemon.handover.collect(task, "agents-shim submit")
        await daemon.core.operator_git.run("update-ref", submission_ref(work.commit), work.commit)

        def enqueue() -> Json:
            submission = daemon.submissions.submit(work, merged)
            daemon.queue.note_submitted(submission, work, merged)
            return _with_queue(daemon, outcome(submission)) | {"exit": 0}

        return await call.once(enqueue)


@operation("wait", waits=True)
async def wait(
    call: Call, timeout: Timeout = WAIT_SECONDS, submission: Count | None = None
) -> Json:
    which = {"id": submission} if submission else {}
    if not (found := call.daemon.store.submissions.last(task_id=call.task.id, **which)):
        raise Error(
            "not_submitted", "This task has submitted nothing.", "agents-shim submit --wait"
        )
    found = await call.daemon.submissions.wait(found.id, timeout)
    call.daemon.submissions.mark_seen(found)
    return _with_queue(call.daemon, outcome(found))


def _with_queue(daemon: Parts, answer: Json) -> Json:
    """Tell an agent why its submission is not moving, if the queue is not running."""
    queue = daemon.queue.describe()
    if answer["state"] != "queued" or queue["state"] == "running":
        return answer
    cause, _, output = (queue["reason"] or "").partition("\n")
    message = f"{answer['message']} The queue is {queue['state']}. {cause}".rstrip()
    return answer | {"queue": queue, "message": message, "output": output}


@operation("check", waits=True)
async def check(call: Call, timeout: Timeout = WAIT_SECONDS) -> Json:
    daemon, task, built = call.daemon, call.task, None
    work, merged = await daemon.handover.collect(task, "agents-shim check")
    with anyio.move_on_after(timeout):
        await daemon.publisher.catch_up()
        built = await daemon.queue.check(work)
    answer = {"task": task.name, "commit": work.commit, "reason": None}
    if isinstance(built, Candidate) and built.verdict and built.verdict.failed:
        built = daemon.queue.red_cause or messages.gate_failed(built.verdict, [])
    if isinstance(built, Refusal):
        told = {"reason": built.reason, "message": built.message, **built.detail}
        if built.reason == "gate_failed":
            told["lines"] = ["One run does not show whose fault this is; a submission would."]
        return answer | told | {"state": "failed", "exit": REFUSED}
    if isinstance(built, Candidate):
        concerns = await holds.concerns(daemon.core, merged, work) if merged else {}
        return answer | {
            "state": "passed",
            "message": "The gates pass on what would land.",
            "lines": [f"It will be held for the operator. {text}" for text, _ in concerns.values()],
            "next": "agents-shim submit --wait",
        }
    cause, _, output = (built.message if built else "It did not end in time.").partition("\n")
    return answer | {
        "state": "undecided",
        "message": f"The check cannot say. {cause}",
        "output": output,
        "next": "agents-shim check",
        "exit": UNDECIDED,
    }


@operation("sync")
async def sync(call: Call) -> Json:
    async with call.daemon.tasks.locks[call.task.name]:
        return await call.daemon.syncer.sync(call.task)


@operation("finish")
async def finish(
    call: Call, name: Word | None = None, force: bool = False, pid: Pid | None = None
) -> Json:
    # A finished task is still found, so that a request repeated after a restart succeeds.
    store = call.daemon.store
    task = find_task(store, name) if name else store.tasks.last(path=call.worktree) or call.task
    answer = await call.daemon.finisher.finish(task, force, pid)
    if task.path == call.worktree:
        home = shlex.quote(str(call.daemon.core.layout.checkout))
        answer["lines"].append(f"This folder is gone: cd {home}")
    return answer
