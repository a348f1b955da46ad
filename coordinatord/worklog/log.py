"""Appends to the work log, and tells the operator of the entries that cannot wait."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio

from agents_shim.protocol import Json, encode
from coordinatord.config.in_force import Settings
from coordinatord.store.database import Store
from coordinatord.store.records import Author, LogEntry, Submission, Task, TaskName
from coordinatord.system import processes
from coordinatord.system.waiting import Signal
from coordinatord.system.workers import Workers
from coordinatord.worklog import chain

NOTIFY_SECONDS = 60.0


class WorkLog:
    """Owns the writing of the work log, and the operator's notify command."""

    def __init__(self, store: Store, settings: Settings, workers: Workers, checkout: Path) -> None:
        self._store, self._settings, self._workers = store, settings, workers
        self._checkout = checkout
        self.appended = Signal()

    def record(
        self,
        kind: str,
        text: str,
        about: Task | Submission | TaskName | None = None,
        author: Author = "daemon",
        **data: Any,
    ) -> LogEntry:
        """Append an entry, as part of the transaction that is open, if any."""
        self.appended.notify()
        task = about.as_name if isinstance(about, Task | Submission) else about
        return chain.append(self._store, author, task, kind, text, data)

    def notify(self, event: str, message: str, **facts: Any) -> None:
        """Run the operator's notify command, without waiting for it."""
        if notify := self._settings.config.notify:
            news = {"event": event, "message": message, "repository": str(self._checkout), **facts}
            self._workers.spawn(self._run_notify_command, notify.run, news)

    def notify_unless(
        self, is_handled: Callable[[], bool], seconds: float, event: str, message: str, **facts: Any
    ) -> None:
        """Notify after some seconds, unless someone else has dealt with the matter by then."""

        async def notify_later() -> None:
            await anyio.sleep(seconds)
            if not is_handled():
                self.notify(event, message, **facts)

        if self._settings.config.notify:
            self._workers.spawn(notify_later)

    async def _run_notify_command(self, command: str, news: Json) -> None:
        done = await processes.run(
            command, self._checkout, timeout=NOTIFY_SECONDS, stdin=encode(news).decode()
        )
        if not done.ok:
            self.record("warning", f"The notify command {done.ending}.", output=done.tail)
