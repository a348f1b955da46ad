"""Brings the state and the worktrees together again, after a move or after the state was lost."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from pathlib import Path

from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import USAGE, Error
from coordinatord.core import Core
from coordinatord.store.database import Store
from coordinatord.tasks.pool import Pool
from coordinatord.worktrees.checkout import Checkout


def follow_move(core: Core) -> None:
    """Point the worktrees at the repository again, if it has been moved."""
    layout, before = core.layout, core.store.fact("repository")
    if before and before != str(layout.common):
        if _is_original(Path(before, layout.database.relative_to(layout.common)), core):
            raise Error(
                "copied_state",
                f"This repository is a copy of {before}, and both claim the same worktrees.",
                f"To give the copy a state of its own, delete {layout.state}. To have it take "
                "over, move the original away.",
                USAGE,
            )
        for private in layout.common.glob(f"worktrees/{TASK_PREFIX}*"):
            if (checkout := Checkout(core.home, private.name, block=0)).exists:
                checkout.link()
    core.store.set_fact("repository", str(layout.common))


def _is_original(database: Path, core: Core) -> bool:
    """A new clone in the old place is not."""
    with suppress(Error), closing(Store(database)) as other:
        return bool(other.fact("worktrees") == str(core.worktrees))
    return False


async def adopt_strays(core: Core, pool: Pool, tip: str) -> None:
    """Make a task of each task's worktree that the state does not know."""
    store = core.store
    for folder in sorted(core.worktrees.glob(f"{TASK_PREFIX}*")):
        id = folder.name.removeprefix(TASK_PREFIX)
        if not id.isdecimal() or store.worktrees.count(id=int(id)):
            continue
        pattern = f"refs/heads/task-{id}-*"
        branch = await core.operator_git.text(
            "for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", pattern
        )
        if not branch:
            continue
        base = (await core.operator_git.run("merge-base", tip, branch, check=False)).text or tip
        label = branch.split("-", 2)[2]
        name = branch if store.tasks.count(name=label, finished=None) else label
        with store.transaction():
            store.worktrees.add(id=int(id), block=pool.free_block(), state="taken", branch=branch)
            store.tasks.add(
                name=name,
                worktree=int(id),
                path=str(folder),
                branch=branch,
                base=base,
                started=time.time(),
            )
            text = f"Took {name} up again from its worktree. What it had submitted is forgotten."
            core.record("warning", text, name)
