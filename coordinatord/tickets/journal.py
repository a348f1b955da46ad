"""A second record of the numbers that were given out, which outlives the state folder.

Without it, a state that was restored from a backup or started afresh would give some numbers again.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from agents_shim.text import some
from coordinatord.store.database import Store
from coordinatord.store.records import Number, Ticket
from coordinatord.system.files import replace_file
from coordinatord.worklog.log import WorkLog


class TicketJournal:
    """Owns the file, which has one line for each stored ticket."""

    def __init__(self, path: Path, store: Store, log: WorkLog) -> None:
        self._path, self._store, self._log = path, store, log

    def restore_forgotten(self) -> None:
        """Store the numbers that the state lacks as released, so that none is given out again."""
        tickets = self._store.tickets
        known = {Number(each.series, each.number) for each in tickets.all()}
        if not (forgotten := {n: name for n, name in self._read() if n not in known}):
            return
        with self._store.transaction():
            for each, name in forgotten.items():
                tickets.add(
                    Ticket(
                        series=each.series,
                        number=each.number,
                        ticket=name,
                        task=None,
                        state="released",
                        at=time.time(),
                    )
                )
            names = some(forgotten.values())
            self._log.record("warning", f"The state had forgotten {names}. They stay spent.")

    async def keep_up_to_date(self) -> None:
        """Copy each ticket after its transaction, so that a refused request leaves no trace."""
        newest = 0
        while True:
            if new := self._store.tickets.added_after(newest):
                with suppress(OSError):  # On a full disk, the next change tries again.
                    self._write(new, is_whole=not newest)
                    newest = new[-1].id
            await self._log.appended.wait()

    def _write(self, tickets: Iterable[Ticket], is_whole: bool) -> None:
        # The line break comes first, so that a line that was cut short cannot spoil the next one.
        rows = (json.dumps([each.series, each.number, each.ticket]) for each in tickets)
        content = "".join(f"\n{row}" for row in rows).encode()
        if is_whole:
            replace_file(self._path, content)
        else:
            with self._path.open("ab") as file:
                file.write(content)

    def _read(self) -> Iterator[tuple[Number, str]]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(msgspec.DecodeError):
                series, number, name = msgspec.json.decode(line, type=tuple[str, int, str])
                yield Number(series, number), name
