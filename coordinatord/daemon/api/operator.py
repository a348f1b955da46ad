"""What the operator may ask for."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Literal

import anyio

from agents_shim import __version__
from agents_shim.protocol import VERSION, Error, Json
from agents_shim.text import redact
from coordinatord.daemon.api.base import Call, Count, Prose, Timeout, Word, operation
from coordinatord.tasks.names import find_task, split_commit
from coordinatord.tasks.registry import require_may_act_on
from coordinatord.views import overview
from coordinatord.views.answers import outcome
from coordinatord.views.attention import resume_command


@operation("ping")
async def ping(call: Call) -> Json:
    return {"pid": os.getpid(), "version": __version__, "protocol": VERSION}


@operation("status")
async def status(call: Call) -> Json:
    daemon = call.daemon
    daemon.cleanup.notice_endings()
    with suppress(Error, OSError):  # Status must still answer when the disk is full.
        await daemon.git_settings.refresh()
    left_behind = await daemon.activity.of_ended_agents()
    changes = left_behind | await daemon.activity.of_live_tasks()
    changing = {id: changed.files for id, changed in changes.items()}
    overlaps = await daemon.forecast.between_tasks(changing)
    problems = [
        daemon.settings.problem,
        daemon.allocator.counter_error(daemon.allocator.ledger),
    ]
    live = overview.Live(
        queue=daemon.queue.describe(),
        progress=daemon.queue.progress(),
        changing=changing,
        uncommitted={id: changed.uncommitted for id, changed in changes.items()},
        heads={id: changed.head for id, changed in changes.items()},
        overlaps=overlaps,
        upcoming={
            name: s.ticket(daemon.allocator.upcoming(name))
            for name, s in daemon.allocator.catalogue.items()
        },
        problems=[*filter(None, problems), *daemon.warnings],
        checkout_behind=await daemon.local_copy.why_behind(daemon.config.target),
        tip=daemon.tip.commit,
        overdue=daemon.queue.overdue_runs(),
    )
    return overview.overview(daemon.store, daemon.config, live) | {"pid": os.getpid()}


@operation("await_entry", waits=True)
async def await_entry(call: Call, after: Count, timeout: Timeout) -> Json:
    """Return once the work log has an entry beyond this one."""
    with anyio.move_on_after(timeout):
        while call.daemon.store.entries.last_number() <= after:
            await call.daemon.log.appended.wait()
    return {"seq": call.daemon.store.entries.last_number()}


@operation("pause")
async def pause(call: Call) -> Json:
    call.require_operator()
    call.daemon.state.set_paused(True)
    message = "Paused. Submissions are accepted, and none is gated or pushed."
    return {
        "queue": call.daemon.queue.describe(),
        "message": message,
        "next": "coordinatord resume",
    }


@operation("resume")
async def resume(call: Call) -> Json:
    call.require_operator()
    await call.daemon.queue.resume()
    return {"queue": call.daemon.queue.describe(), "message": "Resumed."}


@operation("accept")
async def accept(call: Call, what: Literal["git-settings", "config"]) -> Json:
    call.require_operator()
    if what == "config":
        await call.daemon.settings.accept_file()
        return {"message": "coordinator.toml is in force as it is now."}
    names = await call.daemon.git_settings.accept()
    text = f"The queue now uses: {redact(', '.join(names))}." if names else "No change was waiting."
    return {"accepted": names, "message": text}


@operation("approve")
async def approve(call: Call, name: Word) -> Json:
    """`name` may end with an @ and the commit that the operator looked at."""
    call.require_operator()
    store = call.daemon.store
    name, commit = split_commit(store, name)

    def release() -> Json:
        approved = call.daemon.submissions.approve(find_task(store, name), commit)
        return outcome(approved) | {"message": approved.message, "next": None, "exit": 0}

    return await call.once(release)


@operation("cancel")
async def cancel(call: Call, name: Word, reason: Prose | None = None) -> Json:
    task = find_task(call.daemon.store, name)
    require_may_act_on(call.caller, task)
    call.daemon.cleanup.notice_endings()
    if call.daemon.submissions.in_flight:
        await call.daemon.tip.refresh(1)

    def withdraw() -> Json:
        cancelled = call.daemon.submissions.cancel(task, reason, by_operator=not call.caller)
        if not cancelled:
            raise Error("not_queued", f"{name} has nothing in the queue.", "coordinatord status")
        answer = outcome(cancelled[-1]) | {"next": None, "exit": 0}
        if reason and (agent := call.daemon.store.tasks[task.id].agent) and agent.ended:
            answer["lines"] = ["Its agent has ended, and learns the reason only if it is resumed."]
            answer["next"] = resume_command(task)
        return answer

    answer = await call.once(withdraw)
    if task.revert:
        await call.daemon.reverter.finish_unless_used(task)
    return answer


@operation("release")
async def release(call: Call, ticket: Word) -> Json:
    call.require_operator()
    return await call.once(
        lambda: {
            "ticket": call.daemon.allocator.release(ticket).ticket,
            "message": f"Released {ticket}.",
        }
    )


@operation("gc")
async def gc(call: Call, dry_run: bool = False) -> Json:
    call.require_operator()
    return await call.daemon.cleanup.collect(dry_run)
