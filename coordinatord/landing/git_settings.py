"""Decides which changes to the shared git settings the daemon takes over.

Git does not record who changed a setting. While no task is live, it can only have been the
operator. Otherwise the change waits for `coordinatord accept`, unless it only adds a safeguard, or
repairs the very thing that the queue is blocked on.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from agents_shim.protocol import Error
from agents_shim.text import redact, some
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.recorded_settings import HOOKS
from coordinatord.landing.state import QueueState
from coordinatord.store.database import Store
from coordinatord.system.workers import Warnings
from coordinatord.worklog.log import WorkLog

PENDING = "git_settings_changed"
_COMMITTING = ("user.", "committer.", "commit.", "gpg.")
# A block's code, a pattern that its message must match, and how the names of the settings that can
# repair it begin. A refused push or a red target usually has nothing to do with git's settings.
_REPAIRS = (
    ("cannot_commit", "", _COMMITTING),
    ("missing_tool", "", ("merge.", HOOKS)),
    ("push_forbidden", r"(?i)\b(author\b|committer|e-?mail|identity|(un)?sign)", _COMMITTING),
    ("push_forbidden", "", ("push.", HOOKS)),
    ("lfs_failed", "", ("lfs.",)),
    ("target_red", "", ("filter.lfs.",)),
    ("target_red", "pre-commit", (HOOKS,)),
)


class GitSettings:
    """Owns the rule for trusting a changed git setting, and the warning about the others."""

    def __init__(
        self, room: CleanRoom, store: Store, log: WorkLog, warnings: Warnings, state: QueueState
    ) -> None:
        self._room, self._recorded, self._store = room, room.settings, store
        self._log, self._warnings, self._state = log, warnings, state
        self.on_change: Callable[[], None] = lambda: None
        """Called when candidates that were built with the old settings are out of date."""
        self._announced: list[str] = []

    async def open(self) -> None:
        await self._recorded.refresh(self._is_trusted)
        await self._room.open()
        self._announce()

    async def refresh(self) -> None:
        """Take over the changes that are trusted. This costs no git call if nothing changed."""
        before = self._recorded.digest
        if await self._recorded.refresh(self._is_trusted):
            self._apply(before)
        self._announce()

    async def accept(self, prefix: str = "") -> list[str]:
        """Take over waiting changes on the operator's word, and return their names."""
        before = self._recorded.digest
        await self._recorded.refresh(self._is_trusted)
        names = await self._recorded.accept(lambda name: name.startswith(prefix))
        if names:
            text = f"Took over the changed git settings: {redact(some(names))}."
            self._log.record("config", text, None, "operator")
        self._apply(before)
        self._announce()
        return names

    def _apply(self, digest_before: str) -> None:
        self._room.apply_settings()
        if self._recorded.digest != digest_before:
            self.on_change()

    def _is_trusted(self, name: str) -> bool:
        if not self._store.tasks.count_live():
            return True
        return any(
            cause.code == code and re.search(pattern, cause.message) and name.startswith(prefixes)
            for cause in self._state.causes
            for code, pattern, prefixes in _REPAIRS
        )

    def _announce(self) -> None:
        if (pending := self._recorded.pending) == self._announced:
            return
        self._announced = pending
        text = (
            f"These git settings changed while tasks were live: {redact(some(pending))}. "
            "An agent may have done that, so the queue still uses the earlier values."
        )
        advice = (
            "If the change is yours, run `coordinatord accept git-settings`. If not, change it "
            "back."
        )
        self._warnings.set(PENDING, Error(PENDING, text, advice) if pending else None)
        if pending:
            self._log.record("warning", text)
            self._log.notify(PENDING, text, next=advice)
