"""What the operator may ask for."""

from __future__ import annotations

import os
from contextlib import suppress

import anyio

from agents_shim import __version__
from agents_shim.protocol import VERSION, Error, Json
from coordinatord.daemon.api.base import Call, Count, Timeout, Word, operation
from coordinatord.daemon.diagnosis import Check, examine
from coordinatord.landing.submissions import outcome
from coordinatord.tasks.names import find_task
from coordinatord.views import overview


def _require_operator(call: Call) -> None:
    if task := call.daemon.tasks.at(call.worktree):
        raise Error(
            "operator_only",
            f"This is the operator's decision, and was asked from the worktree of {task.name}.",
            "The operator runs it from their own checkout.",
        )


@operation("ping")
async def ping(call: Call) -> Json:
    return {"pid": os.getpid(), "version": __version__, "protocol": VERSION}


@operation("status")
async def status(call: Call) -> Json:
    daemon = call.daemon
    daemon.cleanup.notice_endings()
    with suppress(Error, OSError):  # Status must still answer when the disk is full.
        await daemon.git_settings.refresh()
    changes = await daemon.activity.of_live_tasks()
    problems = [
        daemon.core.settings.problem,
        daemon.allocator.counter_error(daemon.allocator.ledger),
    ]
    live = overview.Live(
        queue=daemon.queue.describe(),
        progress=daemon.queue.progress(),
        changing={id: changed.files for id, changed in changes.items()},
        upcoming={
            name: s.ticket(daemon.allocator.upcoming(name))
            for name, s in daemon.allocator.catalogue.items()
        },
        problems=[*filter(None, problems), *daemon.core.warnings.values()],
        checkout_behind=await daemon.publisher.why_behind(),
        tip=daemon.publisher.tip,
    )
    return overview.overview(daemon.store, daemon.core.config, live) | {"pid": os.getpid()}


@operation("await_entry", waits=True)
async def await_entry(call: Call, after: Count, timeout: Timeout) -> Json:
    """Return once the work log has an entry beyond this one."""
    with anyio.move_on_after(timeout):
        while call.daemon.store.entries.highest("seq") <= after:
            await call.daemon.core.logged.wait()
    return {"seq": call.daemon.store.entries.highest("seq")}


@operation("pause")
async def pause(call: Call) -> Json:
    _require_operator(call)
    call.daemon.queue.set_paused(True)
    message = "Paused. Submissions are accepted, and none is gated or pushed."
    return {
        "queue": call.daemon.queue.describe(),
        "message": message,
        "next": "coordinatord resume",
    }


@operation("resume")
async def resume(call: Call) -> Json:
    _require_operator(call)
    await call.daemon.queue.resume()
    return {"queue": call.daemon.queue.describe(), "message": "Resumed."}


@operation("approve")
async def approve(call: Call, name: Word) -> Json:
    _require_operator(call)

    def release() -> Json:
        approved = call.daemon.submissions.approve(find_task(call.daemon.store, name))
        return outcome(approved) | {"message": approved.message, "next": None, "exit": 0}

    return await call.once(release)


@operation("cancel")
async def cancel(call: Call, name: Word) -> Json:
    task = find_task(call.daemon.store, name)
    if task.path != call.worktree:  # An agent may withdraw its own.
        _require_operator(call)

    if call.daemon.submissions.in_flight:
        await call.daemon.publisher.catch_up(1)

    def withdraw() -> Json:
        if cancelled := call.daemon.submissions.cancel(task):
            return outcome(cancelled[-1]) | {"exit": 0}
        raise Error("not_queued", f"{name} has nothing in the queue.", "coordinatord status")

    return await call.once(withdraw)


@operation("release")
async def release(call: Call, ticket: Word) -> Json:
    _require_operator(call)
    return await call.once(
        lambda: {
            "ticket": call.daemon.allocator.release(ticket).ticket,
            "message": f"Released {ticket}.",
        }
    )


@operation("gc")
async def gc(call: Call, dry_run: bool = False) -> Json:
    _require_operator(call)
    return await call.daemon.cleanup.collect(dry_run)


@operation("doctor")
async def doctor(call: Call) -> Json:
    core, problem = call.daemon.core, call.daemon.core.settings.problem
    known = [Check("daemon", "ok", f"version {__version__}, pid {os.getpid()}")]
    known += [Check("config", "failed", problem.message, problem.next)] if problem else []
    return await examine(core.layout, core.config, *known)
