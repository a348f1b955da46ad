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
def watching(changed: set[Path], removed: set[Path], ring: Callable[[], None]) -> Iterator[None]:
    """Ring when one of these files is changed, or one of those removed."""
    observer = Observer()
    try:
        observer.start()
        for files, kinds in ((changed, CHANGES), (removed, REMOVALS)):
            for folder in {file.parent for file in files if file.parent.is_dir()}:
                observer.schedule(_Relay(files, ring), str(folder), event_filter=kinds)
        yield
    finally:
        observer.stop()
        observer.join()
