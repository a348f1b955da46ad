"""Makes worktrees for tasks, and keeps a few ready.

A worktree is never moved, since set-up output holds absolute paths, and never used twice.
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
from coordinatord.config import MAX_SLOTS
from coordinatord.core import Core
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.store.outcomes import as_error
from coordinatord.store.records import Worktree
from coordinatord.system.waiting import Bell, first_of
from coordinatord.worktrees.checkout import Checkout
from coordinatord.worktrees.shielded_repository import unshield
from coordinatord.worktrees.workspace import remove_workspaces

FIRST_BLOCK = MAX_SLOTS + 4
QUIET_SECONDS = 1.0
MIN_FREE_BYTES = 1 << 30
# Abandoned commits and skipped merges are found by the reflog. Once there is one, git keeps it up.
WITH_REFLOG = ("-c", "core.logAllRefUpdates=true")


def checkout_of(core: Core, worktree: Worktree) -> Checkout:
    return Checkout(core.home, f"{TASK_PREFIX}{worktree.id}", worktree.block)


class Pool:
    def __init__(self, core: Core, publisher: Publisher) -> None:
        self._core, self._store, self._publisher = core, core.store, publisher
        self._table = core.store.worktrees
        self._bell = Bell()
        self._taking = 0

    async def recover(self) -> None:
        """Undo what a crash cut short: the making of a worktree, or the finishing of a task."""
        home = self._core.home
        home.trash.empty()
        home.git_trash.empty()
        remove_workspaces(home)
        for worktree in self._table.find():
            unshield(checkout_of(self._core, worktree).private)
            if worktree.state == "making":
                await self.discard(worktree)
            elif (checkout := checkout_of(self._core, worktree)).withdrawn.exists():
                if checkout.path.exists():  # Something has since written where it was.
                    os.renames(checkout.path, checkout.leftovers.with_suffix(".late"))
                checkout.withdrawn.rename(checkout.path)

    async def take(self, label: str) -> Worktree:
        """Return a worktree on a new branch at the tip. Mark it taken, or discard it."""
        tip = self._publisher.tip
        with self._store.transaction():
            spare = min(
                self._table.find(state="spare"), key=lambda s: s.commit != tip, default=None
            )
            worktree = spare or self._add()
            branch = f"task-{worktree.id}-{label}"
            self._table.update(worktree.id, state="making", branch=branch, commit=tip)
        self._taking += 1
        try:
            await self._bring_to(worktree, tip)
            checkout = checkout_of(self._core, worktree)
            await checkout.install_hooks()
            git = checkout.git
            # Plumbing, because checkout would look at every file.
            await git.run("update-ref", f"refs/heads/{branch}", tip, "")
            await git.run(
                *WITH_REFLOG, "symbolic-ref", "-m", "Start", "HEAD", f"refs/heads/{branch}"
            )
        except Exception:
            await self.discard(self._table[worktree.id])
            raise
        finally:
            self._taking -= 1
            self.refill()
        return self._table[worktree.id]

    def free_block(self) -> int:
        used = {worktree.block for worktree in self._table.find()}
        return next(block for block in count(FIRST_BLOCK) if block not in used)

    def _add(self) -> Worktree:
        while True:
            worktree = self._table.add(block=self.free_block())
            checkout = checkout_of(self._core, worktree)
            if not (checkout.path.exists() or checkout.private.exists()):
                return worktree
            self._table.delete(id=worktree.id)  # Left from earlier state, and may hold work.

    async def _bring_to(self, worktree: Worktree, tip: str) -> None:
        checkout = checkout_of(self._core, worktree)
        if worktree.commit != tip or not checkout.exists:
            await checkout.move_to(tip)
        if await checkout.set_up(tip, from_clean=True):
            self._core.warn("set_up", await checkout.untracked_set_up_files())
            provided = await checkout.ignored()
            with self._store.transaction():
                self._table.update(worktree.id, provided=provided)

    async def discard(self, worktree: Worktree) -> None:
        """Remove a worktree that no task has, with its branch unless that has moved since."""
        git, branch = self._core.operator_git, worktree.branch
        await checkout_of(self._core, worktree).discard()
        if branch and await git.resolve(f"refs/heads/{branch}") == worktree.commit:
            await git.run("branch", "-D", branch, check=False)
        with self._store.transaction():
            self._table.delete(id=worktree.id)

    def refill(self) -> None:
        self._bell.ring()

    async def keep_full(self) -> None:
        while True:
            # Agents and gates come first: wait for a quiet moment.
            while await self._bell.wait(QUIET_SECONDS) or self._taking:
                pass
            seen = self._publisher.tip
            try:
                await self._fill(seen)
                self._core.warn("pool", None)
            except Exception as failure:
                self._core.warn("pool", as_error(failure))
            if seen == self._publisher.tip:
                await first_of(self._bell.wait, self._publisher.moved.wait)

    async def _fill(self, tip: str) -> None:
        size = self._core.config.worktree.pool
        for id in [spare.id for spare in self._table.find(state="spare")]:
            for spare in self._table.find(id=id, state="spare"):
                surplus = self._table.count(state="spare") > size
                if surplus or spare.commit != tip:
                    with self._store.transaction():
                        self._table.update(id, state="making")
                    await (self.discard(spare) if surplus else self._make_spare(spare, tip))
        while self._table.count(state="spare") < size and not self._taking:
            self._core.home.create()
            if shutil.disk_usage(self._core.worktrees).free < MIN_FREE_BYTES:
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
        folder = checkout_of(self._core, worktree).path
        size = worktree.size or await anyio.to_thread.run_sync(disk_use, folder)
        with self._store.transaction():
            self._table.update(worktree.id, state="spare", commit=tip, size=size)


def disk_use(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
