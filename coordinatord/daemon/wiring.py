"""Puts the daemon's parts together."""

from __future__ import annotations

import logging

from coordinatord.core import Core
from coordinatord.guard import pushes
from coordinatord.landing.queue import Queue
from coordinatord.store.batch import Batcher
from coordinatord.tasks import recovery
from coordinatord.tasks.activity import TaskActivity
from coordinatord.tasks.cleanup import Cleanup
from coordinatord.tasks.finish import Finisher
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.sync import Syncer
from coordinatord.tickets.allocator import TicketAllocator

log = logging.getLogger("coordinatord")


class Parts:
    def __init__(self, core: Core) -> None:
        self.core, self.store = core, core.store
        self.batcher = Batcher(core.store)
        self.allocator = TicketAllocator(core)
        self.queue = Queue(core, self.allocator)
        self.publisher, self.submissions = self.queue.publisher, self.queue.submissions
        self.tasks = Tasks(core, self.allocator, self.publisher, self.queue.git_settings)
        merger, self.git_settings = self.queue.merger, self.queue.git_settings
        self.handover = Handover(core, merger, self.publisher, self.tasks)
        self.syncer = Syncer(core, merger, self.publisher, self.tasks)
        self.finisher = Finisher(core, self.tasks, self.handover, self.submissions)
        self.activity = TaskActivity(core, self.tasks, self.handover)
        self.cleanup = Cleanup(core, self.tasks, self.finisher, self.submissions)

    async def start(self) -> None:
        """Recover from however the last daemon ended, and set the workers going."""
        recovery.follow_move(self.core)
        await self._guard_pushes()
        await self.git_settings.open()
        await self.core.home.submodules.note_declined()
        self.core.settings.on_change = self._use_new_settings
        await self.tasks.pool.recover()
        with self.store.transaction():
            for run in self.store.runs.find(result="running"):
                self.store.runs.update(run.id, result="cancelled")
        await self.publisher.open(self.core.config)
        await recovery.adopt_strays(self.core, self.tasks.pool, self.publisher.tip)
        self.core.spawn(self.publisher.keep_watch)
        await self.publisher.catch_up(3)
        for worker in (self.queue.run, self.tasks.pool.keep_full, self.cleanup.keep_watch):
            self.core.spawn(worker)

    async def reload(self, surely: bool = False) -> None:
        """Take up any change to coordinator.toml, and return once tickets follow it."""
        await self.core.settings.reload(surely)
        await self.queue.restarted()

    def _use_new_settings(self, reason: str) -> None:
        log.info("%s", reason)
        self.queue.restart()
        self.tasks.pool.refill()
        self.core.record("config", reason, None, "operator")
        self.core.spawn(self._guard_pushes)

    async def _guard_pushes(self) -> None:
        problem = await pushes.install(self.core.operator_git, self.core.layout.state)
        self.core.warn(pushes.UNGUARDED, problem)
