"""Edits another program's settings file, or leaves it exactly as it was."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from agents_shim.protocol import USAGE, Error, Json

T = TypeVar("T")


def _dump_json(data: Json) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


class SettingsFile:
    def __init__(
        self,
        path: Path,
        load: Callable[[str], Any] = lambda text: json.loads(text.strip() or "{}"),
        dump: Callable[[Any], str] = _dump_json,
    ) -> None:
        # Through any link, as into a repository of dot-files.
        self.path, self._real = path, Path(os.path.realpath(path))
        self._load, self._dump = load, dump
        try:
            data = load(path.read_bytes().decode("utf-8-sig") if path.exists() else "")
        except ValueError as problem:
            raise self._unreadable(str(problem)) from None
        self.data: Json = self.expect(data, dict, "its top level")
        self._before = dump(self.data)

    def expect(self, value: object, kind: type[T], name: str) -> T:
        if not isinstance(value, kind):
            raise self._unreadable(f"{name} is not {'a list' if kind is list else 'a table'}")
        return value

    def table(self, *keys: str) -> Json:
        """Return the table under these keys, which is added if it is missing."""
        table = self.data
        for key in keys:
            table.setdefault(key, {})
            table = self.expect(table[key], dict, key)
        return table

    def find(self, *keys: str) -> Json:
        """Return the table under these keys, or an empty one that is no part of the file."""
        table = self.data
        for key in keys:
            table = self.expect(table.get(key, {}), dict, key)
        return table

    def remove(self, *keys: str) -> None:
        """Take an entry out, and with it each table that held nothing else."""
        *above, last = keys
        if last in (table := self.find(*above)):
            del table[last]
            if above and not table:
                self.remove(*above)

    @property
    def changed(self) -> bool:
        return self._dump(self.data) != self._before

    def save(self) -> bool:
        """Replace the file in one step if its meaning has changed, and return whether it has."""
        if not self.changed:
            return False
        # A table added among TOML's dotted keys would swallow the keys after it.
        if self._load(text := self._dump(self.data)) != self.data:
            raise self._unreadable("its layout leaves no place for a new table")
        self._real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._real.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_bytes(text.encode(errors="backslashreplace"))
            if self._real.exists():
                shutil.copymode(self._real, draft)
            draft.replace(self._real)
        return True

    def _unreadable(self, problem: str) -> Error:
        return Error(
            "bad_settings",
            f"{self.path} cannot be edited ({problem}), so nothing was changed.",
            "Correct that file, or move it away, then try again.",
            USAGE,
        )
