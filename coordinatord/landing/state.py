"""Whether the queue is running, paused or blocked. Every change is announced."""

from __future__ import annotations

import logging
from contextlib import suppress
from enum import Enum, auto

from agents_shim.protocol import Error
from coordinatord.store.database import Store
from coordinatord.system.waiting import Signal
from coordinatord.worklog.log import WorkLog

logger = logging.getLogger("coordinatord")


class Part(Enum):
    """A part of the queue that can be blocked."""

    ENGINE = auto()
    INTAKE = auto()
    BUILDING = auto()
    GATING = auto()
    CI = auto()
    RED_TARGET = auto()
    PUSHING = auto()
    REQUEST = auto()
    BYPASS = auto()
    FETCHING = auto()


class QueueState:
    """Owns the pause, and the cause for which each part of the queue is blocked."""

    def __init__(self, store: Store, log: WorkLog) -> None:
        self._store, self._log = store, log
        self.is_paused = store.facts.is_paused.get()
        self._causes: dict[Part, Error] = {}
        self.changed = Signal()

    def set_paused(self, is_paused: bool) -> None:
        if is_paused != self.is_paused:
            word = "paused" if is_paused else "resumed"
            with self._store.transaction():
                self._store.facts.is_paused.set(is_paused)
                self._log.record(word, f"The queue was {word}.", None, "operator")
            self.is_paused = is_paused
            self.changed.notify()

    @property
    def cause(self) -> Error | None:
        """The oldest cause for which the queue is blocked."""
        return next(iter(self._causes.values()), None)

    @property
    def codes(self) -> frozenset[str]:
        return frozenset(cause.code for cause in self._causes.values())

    @property
    def causes(self) -> list[Error]:
        return list(self._causes.values())

    def is_blocked(self, part: Part) -> bool:
        return part in self._causes

    def block(self, part: Part, cause: Error | None) -> None:
        """Say why a part cannot go on, or with None that it can."""
        if not cause:
            self.unblock(part)
            return
        is_new = cause.code not in self.codes
        self._causes[part] = cause
        if is_new:
            headline, _, output = cause.message.partition("\n")
            self._announce("blocked", headline, code=cause.code, output=output)
            self._log.notify("blocked", cause.message, reason=cause.code, next=cause.next)

    def unblock(self, *parts: Part) -> None:
        for part in parts:
            if self._causes.pop(part, None) and not self._causes:
                self._announce("unblocked", "The queue runs again.")

    def _announce(self, kind: str, text: str, **facts: str) -> None:
        self.changed.notify()
        logger.warning("%s: %s", kind, text)
        with suppress(Error):  # The cause may be that nothing can be written.
            self._log.record(kind, text, None, "daemon", **facts)
