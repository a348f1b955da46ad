"""Wakes the daemon when a folder that it cares about changes. Events are only hints."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

REMOVALS: list[type[events.FileSystemEvent]] = [
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]
CHANGES = [*REMOVALS, events.FileCreatedEvent, events.FileModifiedEvent]


class _Relay(events.FileSystemEventHandler):
    def __init__(self, files: set[Path], ring: Callable[[], None]) -> None:
        self._files, self._ring, self._loop = files, ring, asyncio.get_running_loop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = {Path(os.fsdecode(path)) for path in (event.src_path, event.dest_path)}
        # An event on the folder itself, such as an overflow, may stand for any of its files.
        if event.is_directory or paths & self._files:
            self._loop.call_soon_threadsafe(self._ring)


@contextmanager
def watching(
    changed: set[Path], removed: set[Path], deep: Path, ring: Callable[[], None]
) -> Iterator[None]:
    """Ring when one of these files is changed, or one of those removed.

    The folders below `deep` come and go, so it is watched whole.
    """
    observer = Observer()
    try:
        observer.start()
        for files, kinds in ((changed, CHANGES), (removed, REMOVALS)):
            relay = _Relay(files, ring)
            folders = {deep if file.is_relative_to(deep) else file.parent for file in files}
            for folder in filter(Path.is_dir, folders):
                observer.schedule(relay, str(folder), recursive=folder == deep, event_filter=kinds)
        yield
    finally:
        observer.stop()
        observer.join()
