"""Starts and resumes tasks, and knows who is working on them."""

from __future__ import annotations

import re
import shlex
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from agents_shim.protocol import Error
from agents_shim.text import redact
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.messages import stale_note
from coordinatord.landing.submissions import Submissions
from coordinatord.store.database import Store
from coordinatord.store.records import Agent, BuildsOn, Revert, Task
from coordinatord.system import inspection
from coordinatord.system.waiting import Bell
from coordinatord.tasks import push_guard
from coordinatord.tasks.names import require_usable_in_commands, tidy_name
from coordinatord.tasks.pool import Pool
from coordinatord.tasks.restore import restore
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.checkout import Checkout
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.instructions import share_instructions

MAX_TASKS = 1000
_RESTORED = "Its folder was gone. It now holds what git had; changes that git never saw are lost."


class Origin(NamedTuple):
    """Where a task begins, if not at the target's tip."""

    commit: str
    base: str
    """The newest commit of the target that `commit` holds."""
    builds_on: BuildsOn | None = None
    revert: Revert | None = None


class StartRequest(NamedTuple):
    name: str
    series: str | None = None
    spec: str | None = None
    read_only: bool = False
    caller: Task | None = None
    """The task from whose worktree the request came, if any."""
    origin: Origin | None = None

    @property
    def caller_id(self) -> int | None:
        return self.caller.id if self.caller else None


class Started(NamedTuple):
    task: Task
    resumed: bool
    notes: list[str]
    """The ways in which it is not quite what was asked for."""


def require_may_act_on(caller: Task | None, task: Task) -> None:
    """An agent may change its own task and those that it started. The operator may change any."""
    if caller and caller.id not in (task.id, task.started_by):
        raise Error(
            "operator_only",
            f"{task.name} is another agent's task, and this was asked from the worktree of "
            f"{caller.name}.",
            "Tell the operator what you need and why.",
        )


@dataclass
class Tasks:
    """Owns the live tasks: their start, their spec and their agent."""

    home: WorktreeHome
    store: Store
    log: WorkLog
    pool: Pool
    allocator: TicketAllocator
    submissions: Submissions
    git_settings: GitSettings

    def __post_init__(self) -> None:
        # One operation at a time on each task. The key is its name, which exists before it does.
        self.locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.attached = Bell()

    def checkout(self, task: Task) -> Checkout:
        return self.pool.checkout(self.store.worktrees[task.worktree])

    def intact_checkout(self, task: Task) -> Checkout:
        if not self.store.tasks[task.id].finished and (checkout := self.checkout(task)).exists:
            return checkout
        raise Error(
            "no_worktree",
            f"The worktree of {task.name} is gone.",
            f"agents-shim start {shlex.quote(task.name)}",
        )

    async def start(self, request: StartRequest) -> Started:
        request = request._replace(
            name=tidy_name(request.name), spec=request.spec and redact(request.spec)
        )
        async with self.locks[request.name]:
            await self.git_settings.refresh()
            self.home.create()
            share_instructions(self.home.layout.checkout, self.home.folder)
            existing = self.store.tasks.live_named(request.name)
            needs_tip = request.series or not (existing or request.origin)
            is_fresh = not needs_tip or await self.home.room.tip.refresh()
            if request.series:
                self.allocator.ready(request.series)
            notes = [] if is_fresh else [stale_note(self.home.settings.config.target)]
            if not existing:
                return Started(await self._create(request), False, notes)
            if not self.checkout(existing).path.exists():
                notes.append(_RESTORED)
            return Started(await self._resume(existing, request), True, notes)

    async def _create(self, request: StartRequest) -> Task:
        require_usable_in_commands(request.name)
        if self.store.worktrees.count() >= MAX_TASKS:
            raise Error("too_many_tasks", f"There are {MAX_TASKS} live tasks.", "coordinatord gc")
        label = re.sub(r"\W+", "-", request.name)[:40].strip("-") or "task"
        tip = self.home.room.tip.commit
        origin = request.origin or Origin(tip, tip)
        worktree = await self.pool.take(label, origin.commit)
        checkout, caller = self.pool.checkout(worktree), request.caller_id
        try:
            push_guard.guard(checkout.private)
            with self.store.transaction():
                self.store.worktrees.update(worktree.id, state="taken")
                task = Task(
                    name=request.name,
                    worktree=worktree.id,
                    path=str(checkout.path),
                    branch=worktree.branch or "",
                    base=origin.base,
                    started=time.time(),
                    spec=request.spec or "",
                    read_only=request.read_only,
                    started_by=caller,
                    target=str(self.home.settings.config.target),
                    spec_by=caller,
                    builds_on=origin.builds_on,
                    revert=origin.revert,
                )
                task = self.store.tasks.add(task)
                kind = "Started read-only" if task.read_only else "Started"
                self.log.record(
                    "started",
                    f"{kind} from {origin.commit[:10]} on {task.branch}.",
                    task,
                    commit=origin.commit,
                )
                return self._with_ticket(task, request.series)
        except Error:
            await self.pool.discard(worktree)
            raise

    async def _resume(self, task: Task, request: StartRequest) -> Task:
        has_new_spec = request.spec and request.spec != task.spec
        if has_new_spec or request.series or request.read_only:
            require_may_act_on(request.caller, task)
        if has_new_spec and task.spec and request.caller and request.caller.id != task.spec_by:
            raise Error(
                "operator_only",
                "This task was given its spec, and is judged by it, so its agent cannot "
                "replace it.",
                "Tell the operator what should change and why.",
            )
        if not (checkout := self.checkout(task)).exists:
            await self._restore(task, checkout)
        with self.store.transaction():
            if has_new_spec:
                self._change_spec(task, request)
            if task.agent and task.agent.ended:
                unattached = replace(
                    task.agent, pid=None, born=None, transcript=None, ended=None, wait=None
                )
                self.store.tasks.update(task.id, agent=unattached)
            task = self.store.tasks.update(task.id, read_only=task.read_only or request.read_only)
            return self._with_ticket(task, request.series)

    async def _restore(self, task: Task, checkout: Checkout) -> None:
        had_folder = checkout.path.exists()
        await restore(self.home, self.store, self.log, task, checkout)
        # Only where there was no folder, so that there is no edit to overwrite.
        if not had_folder:
            head = await checkout.git.text("rev-parse", "HEAD")
            await self.home.room.take_in([head], self.home.room.tip.commit)
            await checkout.complete(head)
            await checkout.set_up(head, from_clean=False)
            await checkout.install_hooks()

    def _change_spec(self, task: Task, request: StartRequest) -> None:
        self.store.tasks.update(
            task.id,
            spec=request.spec,
            spec_by=request.caller_id,
            spec_revision=task.spec_revision + 1,
            writer=None,
        )
        self.log.record("spec", "The spec was changed.", task, output=request.spec)
        # A review holds for one spec only.
        if self.home.settings.config.roles.reviewers:
            self.submissions.judge_again(task)

    def _with_ticket(self, task: Task, series: str | None) -> Task:
        """Starting again gives the same ticket, for as long as it has not been used."""
        if not series:
            return task
        unused = [each for each in self.store.tickets.reserved_by(task.id) if each.series == series]
        ticket = unused[0] if unused else self.allocator.reserve(series, task)
        return self.store.tasks.update(task.id, ticket=ticket.ticket)

    def attach(
        self,
        task: Task,
        pid: int | None,
        vendor: str | None,
        transcript: str | None = None,
        session: str | None = None,
    ) -> Task:
        """Note who works on a task. A value that is None stays as it was."""
        old = self.store.tasks[task.id].agent or Agent()
        new = replace(old, vendor=vendor or old.vendor, transcript=transcript or old.transcript)
        if old.vendor and old.vendor not in (new.vendor, *old.earlier_vendors):
            new = replace(new, earlier_vendors=(*old.earlier_vendors, old.vendor))
        if session:
            new = replace(new, session=session)
        if pid:
            new = replace(new, pid=pid, born=inspection.birth(pid), ended=None, wait=None)
        self.attached.ring()
        with self.store.transaction():
            return self.store.tasks.update(task.id, agent=new)
