"""Runs the teardown command, which releases what a checkout holds outside its folder."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import anyio

from agents_shim.protocol import Error
from coordinatord.config.in_force import Settings
from coordinatord.system import processes
from coordinatord.system.children import Environment
from coordinatord.system.files import replace_file

# A `finish` or a gate may be waiting, so this is less than a set-up may take.
MAX_TEARDOWN_SECONDS = 300.0


class Teardowns:
    """Owns the notes that say which checkouts need a teardown, and in what environment.

    A note is written before anything runs in a checkout, and deleted when the teardown has ended.
    So after a crash a teardown may run a second time, but it is never left out.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._locks: defaultdict[Path, anyio.Lock] = defaultdict(anyio.Lock)
        self.on_end: Callable[[Error | None], None] = lambda failure: None
        self.last_failure: Error | None = None
        """How the latest teardown failed, if it did."""

    def require(self, note: Path, environment: Environment) -> None:
        """Write the note even if no command is set, since the operator may add one later."""
        replace_file(note, json.dumps(dict(environment)).encode())

    def is_due(self, note: Path) -> bool:
        return bool(self._settings.config.worktree.teardown) and note.exists()

    async def run(self, note: Path, folder: Path) -> processes.Finished | None:
        """Run the command if it is due. A failure is announced, and is not tried again."""
        if not self.is_due(note):
            return None
        async with self._locks[note]:
            settings = self._settings.config.worktree
            if not (settings.teardown and note.exists()):
                return None
            # If someone deleted the folder, a command that needs only the variables still works.
            folder.mkdir(parents=True, exist_ok=True)
            done = await processes.run(
                processes.strict_shell(settings.teardown),
                folder,
                timeout=min(settings.timeout, MAX_TEARDOWN_SECONDS),
                env=json.loads(note.read_bytes() or b"{}"),
            )
            note.unlink(missing_ok=True)
        self.last_failure = None if done.ok else _failure(folder, done)
        self.on_end(self.last_failure)
        return done


def _failure(folder: Path, done: processes.Finished) -> Error:
    return Error(
        "teardown_failed",
        f"The teardown of {folder.name} {done.ending}, so its containers or databases may be "
        f"left.\n{done.tail}".rstrip(),
        "Remove those by hand, and correct `teardown` under [worktree] in coordinator.toml.",
    )
