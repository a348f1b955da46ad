"""Keeps track of which files each live task is changing."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass

import anyio

from agents_shim.protocol import Error
from coordinatord.store.database import Store
from coordinatord.store.records import Task
from coordinatord.system.workers import Workers
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.snapshot import snapshot

# Up to this many tasks are looked at while the caller waits; more, in the background.
FEW = 16
PATIENCE_SECONDS = 1.0
ENDED_SECONDS = 10.0
# A long round is followed by a rest this many times as long, so that it stays in the background.
REST = 5


@dataclass(frozen=True)
class ChangedFiles:
    head: str
    landed: int
    """The id of the task's last landed submission, when this was worked out."""
    committed: frozenset[str]
    """Files changed by commits that have not landed."""
    uncommitted: frozenset[str]
    operation: str | None
    """The git command that is in progress, such as a merge."""

    @property
    def files(self) -> frozenset[str]:
        return self.committed | self.uncommitted


class TaskActivity:
    """Owns the last known list of the files that each live task is changing."""

    def __init__(self, store: Store, workers: Workers, tasks: Tasks, handover: Handover) -> None:
        self._store, self._workers, self._tasks, self._handover = store, workers, tasks, handover
        self._changes: dict[int, ChangedFiles] = {}
        self._seen_ended: dict[int, float] = {}
        self._round: anyio.Event | None = None
        self._rest_until = 0.0

    async def changed_files(self, task: Task) -> ChangedFiles:
        state = await snapshot(self._tasks.intact_checkout(task))
        last_landed = self._store.submissions.last_landed_of_task(task.id)
        landed = last_landed.id if last_landed else 0
        old = self._changes.get(task.id)
        committed: frozenset[str] = frozenset()
        if old and (old.head, old.landed) == (state.head, landed):
            committed = old.committed
        elif state.head not in (task.base, task.builds_on and task.builds_on.commit):
            _, merged = await self._handover.preview(task, state.head)
            committed = frozenset({*merged.changes, *merged.conflicts} if merged else ["?"])
        self._changes[task.id] = ChangedFiles(
            state.head, landed, committed, frozenset(state.dirty), state.operation
        )
        return self._changes[task.id]

    async def of_live_tasks(self, patience: float = PATIENCE_SECONDS) -> dict[int, ChangedFiles]:
        """Return what is known, by task id: fresh if the tasks are few, and else recent."""
        live = self._store.tasks.live()
        if not self._round and (len(live) <= FEW or time.monotonic() >= self._rest_until):
            self._round = anyio.Event()
            self._workers.spawn(self._update_all, live, self._round)
        if self._round and len(live) <= FEW:
            with anyio.move_on_after(patience):
                await self._round.wait()
        ids = {task.id for task in live}
        self._changes = {id: picture for id, picture in self._changes.items() if id in ids}
        return dict(self._changes)

    async def of_ended_agents(self) -> dict[int, ChangedFiles]:
        """Look once at what each agent left behind, however many tasks there are."""
        ended = {
            task.id: task.agent.ended
            for task in self._store.tasks.live()
            if task.agent and task.agent.ended
        }
        with anyio.move_on_after(ENDED_SECONDS):
            for id, moment in ended.items() - self._seen_ended.items():
                with suppress(Error):  # Its worktree is gone, which status shows.
                    await self.changed_files(self._store.tasks[id])
                self._seen_ended[id] = moment
        return {id: self._changes[id] for id in ended if id in self._changes}

    async def _update_all(self, live: list[Task], done: anyio.Event) -> None:
        began, remaining = time.monotonic(), iter(live)

        async def work() -> None:
            for task in remaining:
                with suppress(Error):  # Its worktree is gone, which status shows.
                    await self.changed_files(task)

        try:
            if len(live) > FEW:
                await anyio.sleep(0.2)  # Let the caller have its answer first.
            async with anyio.create_task_group() as group:
                for _ in range(2 if len(live) <= FEW else 1):
                    group.start_soon(work)
        finally:
            self._rest_until = began + (1 + REST) * (time.monotonic() - began)
            self._round = None
            done.set()
