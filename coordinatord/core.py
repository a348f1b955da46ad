"""What every part of a running daemon shares."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup

from agents_shim.protocol import Error, Json, encode
from coordinatord.config import Config
from coordinatord.config.in_force import Settings
from coordinatord.git.clean_room import CleanRoom
from coordinatord.store.database import Store
from coordinatord.store.outcomes import as_error
from coordinatord.store.records import Author, LogEntry
from coordinatord.system import processes
from coordinatord.system.layout import Layout
from coordinatord.system.waiting import Signal
from coordinatord.worklog import chain
from coordinatord.worktrees.home import WorktreeHome

NOTIFY_SECONDS = 60.0
log = logging.getLogger("coordinatord")


class Core:
    def __init__(self, layout: Layout, settings: Settings, store: Store, group: TaskGroup) -> None:
        self.layout, self.settings, self.store, self._group = layout, settings, store, group
        self.room = CleanRoom(layout)
        self.logged = Signal()
        # Ways in which the daemon runs with less than it should, by code, for status to show.
        self.warnings: dict[str, Error] = {}
        if not store.fact("worktrees"):
            store.set_fact("worktrees", str(layout.choose_worktrees()))
        self.worktrees = Path(store.fact("worktrees"))
        self.home = WorktreeHome(self.worktrees, layout, settings, self.room, self.spawn)
        self.operator_git = self.home.operator_git

    @property
    def config(self) -> Config:
        return self.settings.config

    def record(
        self, kind: str, text: str, task: str | None = None, author: Author = "daemon", **data: Any
    ) -> LogEntry:
        """Append to the work log, as part of the transaction that is open, if any."""
        self.logged.notify()
        return chain.append(self.store, author, task, kind, text, data)

    def warn(self, code: str, warning: Error | None) -> None:
        """Raise a warning or, with None, withdraw it."""
        self.warnings.pop(code, None)
        if warning:
            self.warnings[code] = warning

    def spawn(self, work: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run something beside the caller; its failure is logged and ends nothing else."""

        async def guarded() -> None:
            try:
                await work(*args)
            except Exception as failure:
                log.error("%s failed: %s", work.__qualname__, as_error(failure))

        self._group.start_soon(guarded)

    def notify(self, event: str, message: str, **facts: Any) -> None:
        """Tell the operator through their notify command, without waiting for it."""
        if self.config.notify:
            where = str(self.layout.checkout)
            news = {"event": event, "message": message, "repository": where, **facts}
            self.spawn(self._send, self.config.notify.run, news)

    async def _send(self, command: str, news: Json) -> None:
        done = await processes.run(
            command, self.layout.checkout, timeout=NOTIFY_SECONDS, stdin=encode(news).decode()
        )
        if not done.ok:
            self.record("warning", f"The notify command {done.ending}.", output=done.tail)
