"""Works out what a task would land, for the operator to read."""

from __future__ import annotations

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.daemon.api.base import Call, Word, operation
from coordinatord.git import trees
from coordinatord.store.outcomes import Refusal
from coordinatord.tasks.names import find_task
from coordinatord.views.attention import TaskNeeds


@operation("diff")
async def diff(call: Call, name: Word, with_text: bool = False) -> Json:
    """Merge a task's work into the target, as the queue would, and say how to show that."""
    daemon, store, room = call.daemon, call.daemon.store, call.daemon.room
    task = find_task(store, name)
    landed = store.submissions.last_landed_of_task(task.id)
    show_landed = f"git show {landed.landing.commit[:10]}" if landed and landed.landing else None
    if task.finished:
        text = f"{task.name} is finished, so it will land nothing more."
        raise Error("finished", text, show_landed or "coordinatord status")
    if waiting := next(reversed(store.submissions.open_of_task(task.id)), None):
        commit = waiting.commit
    else:
        commit = await daemon.tasks.intact_checkout(task).git.text("rev-parse", "--verify", "HEAD")
    work = await daemon.handover.read(task, commit)
    try:
        merged = await daemon.handover.merger.merge(room.tip.commit, work)
    except Refusal as refusal:
        raise refusal.as_error() from None

    message = f"That is what {commit[:10]} changes, before it is numbered."
    need = TaskNeeds(store, daemon.config, task, waiting).outcome() if waiting else None
    next_step = need["command"] if need and need["kind"] == "held" else None
    if merged.empty:
        message, next_step = f"{task.name} has no commits that are waiting to land.", show_landed
    if merged.conflicts:
        message += f" It conflicts in {some(sorted(merged.conflicts))}."
    if (origin := task.builds_on) and any(each.id == origin.commit for each in merged.commits):
        message += (
            f" It includes the work of {store.tasks[origin.task_id].name}, which lands first."
        )

    tree = await trees.edit(room.git, merged.git_merge.tree, {**merged.settled})
    # Neither a diff driver nor a text conversion may change what the operator is shown.
    asked = ("diff", "--no-ext-diff", "--no-textconv", "--patch-with-stat", merged.onto, tree)
    text_field = {"diff": (await room.git.run(*asked, "--no-color")).text} if with_text else {}
    # Git runs in the clean room, which lacks the repository's own choice of pager.
    pager = await daemon.home.operator_git.config("--local", "--get", "core.pager")
    options = ["-c", f"core.pager={pager}"] if pager else []
    return text_field | {
        "task": task.name,
        "commit": commit,
        "command": ["git", *options, "--git-dir", str(room.path), *asked],
        "message": message,
        "next": next_step,
    }
