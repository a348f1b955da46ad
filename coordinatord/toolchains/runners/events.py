"""Reads the file to which plugins append their results, one JSON object on each line."""

from __future__ import annotations

from pathlib import Path

import msgspec

from coordinatord.toolchains.runners.base import Outcome, Tally


class Event(msgspec.Struct):
    """One test's result. An event with no id is about the whole run."""

    id: str = ""
    outcome: Outcome = "passed"
    message: str = ""
    file: str = ""
    loaded: frozenset[str] = frozenset()
    planned: int = 0
    deselected: frozenset[str] = frozenset()


class EventFile:
    def __init__(self, path: Path) -> None:
        path.touch()
        self._path = path
        self._offset = 0

    def read_into(self, tally: Tally) -> None:
        """Add the lines that were completed since the last call."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                complete, newline, _ = file.read().rpartition(b"\n")
        except OSError:
            return
        self._offset += len(complete) + len(newline)
        for line in complete.splitlines():
            try:
                event = msgspec.json.decode(line, type=Event)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            if event.id:
                tally.add(event.id, event.outcome, event.message, event.file)
            elif event.deselected:
                tally.note_deselected(event.deselected)
            else:
                tally.note_runner(event.loaded, event.planned)
