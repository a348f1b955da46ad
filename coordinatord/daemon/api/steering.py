"""How the operator puts a task first, and takes a landing back."""

from __future__ import annotations

import shlex

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.daemon.api.base import Call, Word, operation
from coordinatord.store.outcomes import State
from coordinatord.system.layout import submission_ref
from coordinatord.tasks.names import find_task, split_commit
from coordinatord.tasks.revert import with_waivers
from coordinatord.views.answers import outcome


@operation("bump")
async def bump(call: Call, name: Word) -> Json:
    call.require_operator()
    store = call.daemon.store

    def put_first() -> Json:
        if (task := find_task(store, name)).finished:
            raise Error("finished", f"{task.name} is finished.", "coordinatord status")
        call.daemon.submissions.bump(task)
        waiting = next(reversed(store.submissions.open_of_task(task.id)), None)
        when = ""
        if not waiting:
            when = " once it is submitted"
        elif any(each.task_id for each in waiting.borrowed):
            when = ", right after the work that it builds on"
        elif waiting.state is State.HELD:
            when = " once you approve it"
        return {"task": task.name, "message": f"{task.name} goes first{when}."}

    return await call.once(put_first)


@operation("revert")
async def revert(call: Call, name: Word) -> Json:
    """`name` may end with an @ and the one landing to take back."""
    call.require_operator()
    daemon = call.daemon
    task = await daemon.reverter.task_for(*split_commit(daemon.store, name))
    assert task.revert
    landed = daemon.store.submissions.with_ids(task.revert.submissions)
    lines = [f"{e.landing.commit[:10]} {e.landing.subject}" for e in landed if e.landing]
    async with daemon.tasks.locks[task.name]:
        command = f"coordinatord revert {shlex.quote(name)}"
        work, merged = await daemon.handover.collect(task, command)
        await daemon.home.operator_git.run("update-ref", submission_ref(work.commit), work.commit)
        if merged and merged.conflicts:
            lines.append(
                f"It conflicts with later work in {some(sorted(merged.conflicts))}, so it will be "
                "rejected. `coordinatord status` then says how to repair it."
            )

        def enqueue() -> Json:
            daemon.submissions.bump(task)
            submission = daemon.submissions.submit(
                with_waivers(work.submission, task), [each.id for each in (merged or work).commits]
            )
            return outcome(submission) | {
                "message": f"The task {task.name} is first in the queue. It takes back:",
                "lines": lines,
                "next": f"coordinatord show {shlex.quote(task.name)} --follow",
                "exit": 0,
            }

        return await call.once(enqueue)
