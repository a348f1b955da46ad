"""Reconnects the state and the worktrees, after the repository was moved or the state was lost."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from pathlib import Path

from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import USAGE, Error
from coordinatord.store.database import Store
from coordinatord.store.records import Task, Worktree
from coordinatord.tasks.pool import Pool
from coordinatord.tasks.push_guard import is_guarded
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.checkout import Checkout
from coordinatord.worktrees.home import WorktreeHome


def follow_move(home: WorktreeHome, store: Store) -> None:
    """Point the worktrees at the repository again, if it has been moved."""
    layout, before = home.layout, store.facts.git_folder.get()
    if before and before != str(layout.common):
        if _claims_worktrees(Path(before, layout.database.relative_to(layout.common)), home.folder):
            raise Error(
                "copied_state",
                f"This repository is a copy of {before}, and both claim the same worktrees.",
                f"To give the copy a state of its own, delete {layout.state}. To have it take "
                "over, move the original away.",
                USAGE,
            )
        for private in layout.common.glob(f"worktrees/{TASK_PREFIX}*"):
            if (checkout := Checkout(home, private.name, block=0)).exists:
                checkout.link()
    store.facts.git_folder.set(str(layout.common))


def _claims_worktrees(database: Path, folder: Path) -> bool:
    """The original of a copy claims them. A new clone in the old place does not."""
    with suppress(Error), closing(Store(database)) as other:
        return other.facts.worktree_folder.get() == str(folder)
    return False


def forget_spares_in_use(store: Store, pool: Pool) -> None:
    """Take from the pool each worktree that a task got after the state was backed up.

    The pool would reset or delete it, with the task's work. Only a task's worktree is guarded.
    """
    for worktree in store.worktrees.all():
        checkout = pool.checkout(worktree)
        if worktree.state != "taken" and checkout.exists and is_guarded(checkout.private):
            with store.transaction():
                store.worktrees.delete(worktree.id)


async def adopt_unknown_worktrees(
    home: WorktreeHome, store: Store, log: WorkLog, pool: Pool
) -> None:
    """Make a task of each task's worktree that the state does not know."""
    git, tip = home.operator_git, home.room.tip.commit
    for folder in sorted(home.folder.glob(f"{TASK_PREFIX}*")):
        id = folder.name.removeprefix(TASK_PREFIX)
        if not id.isdecimal() or store.worktrees.get(int(id)):
            continue
        branch = await git.text(
            "for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", f"refs/heads/task-{id}-*"
        )
        if not branch:
            continue
        base = (await git.run("merge-base", tip, branch, check=False)).text or tip
        label = branch.split("-", 2)[2]
        name = branch if store.tasks.live_named(label) else label
        with store.transaction():
            store.worktrees.add(
                Worktree(id=int(id), block=pool.free_block(), state="taken", branch=branch)
            )
            task = Task(
                name=name,
                worktree=int(id),
                path=str(folder),
                branch=branch,
                base=base,
                started=time.time(),
            )
            text = f"Took {name} up again from its worktree. What it had submitted is forgotten."
            log.record("warning", text, store.tasks.add(task))
