"""Makes worktrees for tasks, and keeps a few ready.

A worktree is never moved, since a set-up's output holds absolute paths, and it is never used twice.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import anyio
import anyio.to_thread

from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import MAX_SLOTS
from coordinatord.store.database import Store
from coordinatord.store.records import Worktree
from coordinatord.system.failures import as_error
from coordinatord.system.waiting import Bell, first_of
from coordinatord.system.workers import Warnings
from coordinatord.worktrees.checkout import Checkout
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.shielded_repository import unshield
from coordinatord.worktrees.workspace import remove_workspaces

# The blocks of ports below this one belong to the daemon's own workspaces.
FIRST_BLOCK = MAX_SLOTS + 4
QUIET_SECONDS = 1.0
MIN_FREE_BYTES = 1 << 30
# The reflog shows abandoned commits and skipped merges. Once there is one, git keeps writing it.
WITH_REFLOG = ("-c", "core.logAllRefUpdates=true")


class Pool:
    """Owns every worktree that has no task: the spares, and those being made or removed."""

    def __init__(self, home: WorktreeHome, store: Store, warnings: Warnings) -> None:
        self._home, self._store, self._table = home, store, store.worktrees
        self._warnings, self._tip = warnings, home.room.tip
        self._bell = Bell()
        self._being_taken = 0

    def checkout(self, worktree: Worktree) -> Checkout:
        return Checkout(self._home, f"{TASK_PREFIX}{worktree.id}", worktree.block)

    async def recover(self) -> None:
        """Undo what a crash cut short: the making of a worktree, or the finishing of a task."""
        self._home.trash.empty()
        self._home.git_trash.empty()
        remove_workspaces(self._home)
        for worktree in self._table.all():
            checkout = self.checkout(worktree)
            unshield(checkout.private)
            if worktree.state == "making" and checkout.needs_teardown:
                self._home.spawn(self.discard, worktree)  # A slow one must not delay the start.
            elif worktree.state == "making":
                await self.discard(worktree)
            elif checkout.withdrawn.exists():
                if checkout.path.exists():  # Something has since written where it was.
                    os.renames(checkout.path, checkout.leftovers.with_suffix(".late"))
                checkout.withdrawn.rename(checkout.path)

    async def take(self, label: str, commit: str) -> Worktree:
        """Return a worktree on a new branch. The caller marks it as taken, or discards it."""
        with self._store.transaction():
            spare = min(self._table.spares(), key=lambda each: each.commit != commit, default=None)
            worktree = spare or self._add()
            branch = f"task-{worktree.id}-{label}"
            self._table.update(worktree.id, state="making", branch=branch, commit=commit)
        self._being_taken += 1
        try:
            await self._bring_to(worktree, commit)
            checkout, ref = self.checkout(worktree), f"refs/heads/{branch}"
            await checkout.install_hooks()
            # Plumbing, because `git checkout` would look at every file.
            await checkout.git.run("update-ref", ref, commit, "")
            await checkout.git.run(*WITH_REFLOG, "symbolic-ref", "-m", "Start", "HEAD", ref)
        except Exception:
            await self.discard(self._table[worktree.id])
            raise
        finally:
            self._being_taken -= 1
            self.refill()
        return self._table[worktree.id]

    def free_block(self) -> int:
        used = {worktree.block for worktree in self._table.all()}
        return next(block for block in count(FIRST_BLOCK) if block not in used)

    def _add(self) -> Worktree:
        while True:
            worktree = self._table.add(Worktree(block=self.free_block()))
            checkout = self.checkout(worktree)
            if not (checkout.path.exists() or checkout.private.exists()):
                return worktree
            self._table.delete(
                worktree.id
            )  # The folder is from an earlier state, and may hold work.

    async def _bring_to(self, worktree: Worktree, commit: str) -> None:
        checkout = self.checkout(worktree)
        if worktree.commit != commit or not checkout.exists:
            await checkout.move_to(commit)
        if not await checkout.set_up(commit, from_clean=True):
            return
        untracked = await checkout.untracked_after_set_up()
        provided = [name.rstrip("/") for name in (*await checkout.git.ignored(), *untracked)]
        with self._store.transaction():
            self._table.update(worktree.id, provided=provided)
        text = (
            f"The set-up makes {some(untracked)}, which git does not ignore, so tasks start with "
            "uncommitted files."
        )
        warning = Error("set_up", text, "Add that to .gitignore, or to .git/info/exclude.")
        self._warnings.set(warning.code, warning if untracked else None)

    async def discard(self, worktree: Worktree) -> None:
        """Remove a worktree that no task has, with its branch unless that has moved since."""
        git, branch = self._home.operator_git, worktree.branch
        await self.checkout(worktree).discard()
        if branch and await git.resolve(f"refs/heads/{branch}") == worktree.commit:
            await git.run("branch", "-D", branch, check=False)
        with self._store.transaction():
            self._table.delete(worktree.id)

    def refill(self) -> None:
        self._bell.ring()

    async def keep_full(self) -> None:
        while True:
            # Agents and gates come first, so wait for a quiet moment.
            while await self._bell.wait(QUIET_SECONDS) or self._being_taken:
                pass
            tip = self._tip.commit
            try:
                await self._fill(tip)
                self._warnings.set("pool", None)
            except Exception as failure:
                self._warnings.set("pool", as_error(failure))
            if tip == self._tip.commit:
                await first_of(self._bell.wait, self._tip.moved.wait)

    async def _fill(self, tip: str) -> None:
        size = self._home.settings.config.worktree.pool
        for id in [spare.id for spare in self._table.spares()]:
            # A task may have taken it while the one before was being updated.
            if not (spare := self._table.get(id)) or spare.state != "spare":
                continue
            is_surplus = len(self._table.spares()) > size
            if is_surplus or spare.commit != tip:
                with self._store.transaction():
                    self._table.update(id, state="making")
                await (self.discard(spare) if is_surplus else self._make_spare(spare, tip))
        while len(self._table.spares()) < size and not self._being_taken:
            self._home.create()
            if shutil.disk_usage(self._home.folder).free < MIN_FREE_BYTES:
                raise Error("disk_low", "Under 1 GiB of disk is free.", "coordinatord gc")
            with self._store.transaction():
                worktree = self._add()
            await self._make_spare(worktree, tip)

    async def _make_spare(self, worktree: Worktree, tip: str) -> None:
        try:
            await self._bring_to(worktree, tip)
        except Exception:
            await self.discard(worktree)
            raise
        size = worktree.size or await anyio.to_thread.run_sync(
            disk_use, self.checkout(worktree).path
        )
        with self._store.transaction():
            self._table.update(worktree.id, state="spare", commit=tip, size=size)


def disk_use(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
