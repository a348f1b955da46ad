"""Brings back a task's worktree that has lost its folder, its .git file or its place in git."""

from __future__ import annotations

import shlex
import tempfile
from pathlib import Path

from agents_shim.protocol import Error
from coordinatord.git.commands import Git
from coordinatord.store.database import Store
from coordinatord.store.records import Task
from coordinatord.system.layout import registered_folder
from coordinatord.tasks import push_guard
from coordinatord.tasks.pool import WITH_REFLOG
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.checkout import Checkout
from coordinatord.worktrees.home import WorktreeHome

_REASON = "coordinatord is restoring it"


async def restore(
    home: WorktreeHome, store: Store, log: WorkLog, task: Task, checkout: Checkout
) -> None:
    """Overwrite nothing: whatever survives, in the folder or in git's index, is kept."""
    lock, place = checkout.private / "locked", registered_folder(checkout.private)
    if place and place != checkout.path and place.exists() and not _is_ours(lock):
        raise Error(
            "moved_worktree",
            f"The worktree of {task.name} was moved to {place}.",
            shlex.join(["git", "worktree", "move", str(place), str(checkout.path)]),
        )
    if not (checkout.private / "HEAD").exists():
        await _register(home, store, task, checkout)
    push_guard.guard(checkout.private)
    checkout.path.mkdir(parents=True, exist_ok=True)
    git = Git(checkout.path, {"GIT_DIR": str(checkout.private), "GIT_WORK_TREE": "."})
    if not (checkout.private / "index").exists():
        await git.run("read-tree", "HEAD")
    missing = await git.run("ls-files", "--deleted", "-z")
    await git.run("checkout-index", "--quiet", "--index", "-z", "--stdin", stdin=missing.stdout)
    # Last, so that a half-restored folder is never taken for a worktree.
    checkout.link()
    if _is_ours(lock):
        lock.unlink()
    checkout.forget_set_up()
    log.record("repaired", f"Restored the worktree {checkout.path}.", task)


def _is_ours(lock: Path) -> bool:
    return lock.exists() and lock.read_text().strip() == _REASON


async def _register(home: WorktreeHome, store: Store, task: Task, checkout: Checkout) -> None:
    if not await home.operator_git.resolve(f"refs/heads/{task.branch}"):
        last = store.submissions.last_of_task(task.id)
        await home.operator_git.run(
            "branch", "--no-track", task.branch, last.commit if last else task.base
        )
    # Git adds a worktree only in an empty folder. One of the same name gets the same git folder.
    with tempfile.TemporaryDirectory() as folder:
        async with home.registration_lock:
            await home.operator_git.run(
                *(*WITH_REFLOG, "worktree", "add", "--quiet", "--force", "--no-checkout"),
                # Until it has an index or its folder, any agent's automatic gc would prune it.
                *("--lock", "--reason", _REASON),
                *(Path(folder, checkout.path.name), task.branch),
            )
