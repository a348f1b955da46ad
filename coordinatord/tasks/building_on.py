"""Finds the commit at which a task begins that builds on another task's unlanded work."""

from __future__ import annotations

import shlex

from agents_shim.protocol import USAGE, Error
from agents_shim.text import some
from coordinatord.store.records import BuildsOn, Task
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.names import find_task, tidy_name
from coordinatord.tasks.registry import Origin
from coordinatord.tasks.snapshot import snapshot


async def origin_of(handover: Handover, name: str, other: str) -> tuple[Origin | None, list[str]]:
    """Return where the task `name` begins, with notes for its agent. None is the target's tip."""
    store, room = handover.store, handover.home.room
    lender = find_task(store, other)
    landed = store.submissions.last_landed_of_task(lender.id)
    has_landed = bool(landed and not landed.reverted_by)
    on_target = None, [f"All of {lender.name} has landed, so it is part of the target."]
    if existing := store.tasks.live_named(tidy_name(name)):
        if has_landed or (existing.builds_on and existing.builds_on.task_id == lender.id):
            return None, []
        raise Error(
            "already_started",
            f"{existing.name} was already started, and not from {lender.name}.",
            f"Choose another name, or run `git merge {lender.branch}` in its worktree.",
            USAGE,
        )
    if lender.finished:
        if has_landed and not (lender.removal and lender.removal.unlanded):
            return on_target
        raise _finished(lender)
    state = await snapshot(handover.tasks.intact_checkout(lender))
    work, merged = await handover.preview(lender, state.head)
    if merged and merged.empty:
        if has_landed and not state.dirty:
            return on_target
        raise Error(
            "nothing_to_build_on",
            f"{lender.name} has no commits that are waiting to land.",
            f"Commit the work in {lender.path} first, or start without --from.",
        )
    if lender.read_only:
        text = f"{lender.name} is read-only, so its commits will never land."
        raise Error("read_only", text, "Start without --from.")
    base = (await room.git.run("merge-base", room.tip.commit, work.commit, check=False)).text
    notes = [f"It builds on {lender.name} at {work.commit[:10]}, and lands after it."]
    if state.dirty:
        notes.append(f"It lacks what {lender.name} has not committed: {some(state.dirty)}.")
    return Origin(work.commit, base or lender.base, BuildsOn(lender.id, work.commit)), notes


def _finished(lender: Task) -> Error:
    saved = lender.removal.saved if lender.removal and lender.removal.unlanded else None
    take_up = f" To take its work up, then run `git merge {shlex.quote(saved)}`." if saved else ""
    text = f"{lender.name} is finished, and its work is not on the target."
    return Error("nothing_to_build_on", text, f"Start without --from.{take_up}")
