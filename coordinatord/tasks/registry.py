"""Starts and finds tasks, and knows who is working on them."""

from __future__ import annotations

import re
import shlex
import time
from collections import defaultdict
from typing import NamedTuple

import anyio
import msgspec

from agents_shim.protocol import Error
from agents_shim.text import redact
from coordinatord.core import Core
from coordinatord.guard import pushes
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.messages import stale_note
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.store.records import Agent, Task
from coordinatord.system import inspection
from coordinatord.system.waiting import Bell
from coordinatord.tasks.names import tidy_name
from coordinatord.tasks.pool import Pool, checkout_of
from coordinatord.tasks.restore import restore
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.checkout import Checkout

MAX_TASKS = 1000
_RESTORED = "Its folder was gone. It now holds what git had; changes that git never saw are lost."


class Start(NamedTuple):
    task: Task
    resumed: bool
    notes: list[str]
    """Ways in which it is not quite what was asked for."""


class Tasks:
    def __init__(
        self,
        core: Core,
        allocator: TicketAllocator,
        publisher: Publisher,
        git_settings: GitSettings,
    ) -> None:
        self.git_settings = git_settings
        self._core, self._store, self._allocator, self._publisher = (
            core,
            core.store,
            allocator,
            publisher,
        )
        self.pool = Pool(core, publisher)
        # One operation at a time on each task, by name.
        self.locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.attached = Bell()

    def live(self) -> list[Task]:
        return self._store.tasks.find(finished=None)

    def at(self, worktree: str) -> Task | None:
        return self._store.tasks.last(path=worktree, finished=None)

    def checkout(self, task: Task) -> Checkout:
        return checkout_of(self._core, self._store.worktrees[task.worktree])

    def intact(self, task: Task) -> Checkout:
        if not self._store.tasks[task.id].finished and (checkout := self.checkout(task)).exists:
            return checkout
        raise Error(
            "no_worktree",
            f"The worktree of {task.name} is gone.",
            f"agents-shim start {shlex.quote(task.name)}",
        )

    async def start(
        self, name: str, series: str | None, spec: str | None, read_only: bool
    ) -> Start:
        name, spec = tidy_name(name), spec and redact(spec)
        async with self.locks[name]:
            await self.git_settings.refresh()
            existing = self._store.tasks.last(name=name, finished=None)
            fresh = bool(existing and not series) or await self._publisher.catch_up()
            if series:
                self._allocator.ready(series)
            notes = [] if fresh else [stale_note(self._core.config.target)]
            if not existing:
                return Start(await self._create(name, series, spec or "", read_only), False, notes)
            notes += [] if self.checkout(existing).path.exists() else [_RESTORED]
            return Start(await self._resume(existing, series, spec, read_only), True, notes)

    async def _create(self, name: str, series: str | None, spec: str, read_only: bool) -> Task:
        if self._store.worktrees.count() >= MAX_TASKS:
            raise Error("too_many_tasks", f"There are {MAX_TASKS} live tasks.", "coordinatord gc")
        worktree = await self.pool.take(re.sub(r"\W+", "-", name)[:40].strip("-") or "task")
        try:
            pushes.guard(checkout_of(self._core, worktree).private)
            with self._store.transaction():
                self._store.worktrees.update(worktree.id, state="taken")
                task = self._store.tasks.add(
                    name=name,
                    worktree=worktree.id,
                    path=str(checkout_of(self._core, worktree).path),
                    branch=worktree.branch,
                    base=worktree.commit,
                    started=time.time(),
                    spec=spec,
                    read_only=read_only,
                )
                text = f"Started {'read-only ' * read_only}from {task.base[:10]} on {task.branch}."
                self._core.record("started", text, name, commit=task.base)
                return self._with_ticket(task, series)
        except Error:
            await self.pool.discard(worktree)
            raise

    async def _resume(
        self, task: Task, series: str | None, spec: str | None, read_only: bool
    ) -> Task:
        if not (checkout := self.checkout(task)).exists:
            emptied = not checkout.path.exists()
            await restore(self._core, task, checkout)
            # Only where there was no folder, so that there is no edit to overwrite.
            if emptied:
                head = await checkout.git.text("rev-parse", "HEAD")
                await self._core.room.take_in([head], self._publisher.tip)
                await checkout.complete(head)
                await checkout.set_up(head, from_clean=False)
                await checkout.install_hooks()
        with self._store.transaction():
            if spec and spec != task.spec:
                self._store.tasks.update(task.id, spec=spec)
                self._core.record("spec", "The spec was changed.", task.name, output=spec)
            if task.agent and task.agent.ended:
                self._store.tasks.update(task.id, agent=Agent(task.agent.vendor))
            task = self._store.tasks.update(task.id, read_only=task.read_only or read_only)
            return self._with_ticket(task, series)

    def _with_ticket(self, task: Task, series: str | None) -> Task:
        """Starting again gives the same ticket, for as long as it has not been used."""
        if not series:
            return task
        unused = self._store.tickets.find(1, task=task.name, series=series, state="reserved")
        ticket = unused[0] if unused else self._allocator.reserve(series, task.name)
        return self._store.tasks.update(task.id, ticket=ticket.ticket)

    def attach(
        self, task: Task, pid: int | None, vendor: str | None, transcript: str | None = None
    ) -> Task:
        """Note who works on a task; what is None stays as it was."""
        old = self._store.tasks[task.id].agent or Agent()
        new = msgspec.structs.replace(
            old, vendor=vendor or old.vendor, transcript=transcript or old.transcript
        )
        if pid:
            new = msgspec.structs.replace(new, pid=pid, born=inspection.birth(pid), ended=None)
        self.attached.ring()
        with self._store.transaction():
            return self._store.tasks.update(task.id, agent=new)
