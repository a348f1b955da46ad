"""The named causes for which the queue is blocked; each is announced as it comes and goes."""

from __future__ import annotations

import logging
from collections.abc import Collection
from contextlib import suppress

from agents_shim.protocol import Error
from coordinatord.core import Core

log = logging.getLogger("coordinatord")


class Blocks:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._causes: dict[str, Error] = {}

    def __contains__(self, source: str) -> bool:
        return source in self._causes

    @property
    def first(self) -> Error | None:
        return next(iter(self._causes.values()), None)

    @property
    def codes(self) -> frozenset[str]:
        return frozenset(each.code for each in self._causes.values())

    def set(self, source: str, cause: Error | None) -> None:
        """Say why one part of the queue cannot go on, or with None that it can."""
        known = self.codes
        if cause:
            self._causes[source] = cause
            if cause.code not in known:
                headline, _, output = cause.message.partition("\n")
                self._announce("blocked", headline, code=cause.code, output=output)
                self._core.notify("blocked", cause.message, reason=cause.code, next=cause.next)
        elif self._causes.pop(source, None) and not self._causes:
            self._announce("unblocked", "The queue runs again.")

    def clear(self, besides: Collection[str]) -> None:
        for source in self._causes.keys() - set(besides):
            self.set(source, None)

    def _announce(self, kind: str, text: str, **facts: str) -> None:
        log.warning("%s: %s", kind, text)
        with suppress(Error):  # The cause may be that nothing can be written.
            self._core.record(kind, text, None, "daemon", **facts)
