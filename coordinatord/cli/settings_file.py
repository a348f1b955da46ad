"""Edits another program's settings file. If an edit fails, the file is left unchanged."""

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
    """Owns the parsed contents of one JSON or TOML file. Nothing is written until `save()`."""

    def __init__(
        self,
        path: Path,
        load: Callable[[str], Any] = lambda text: json.loads(text.strip() or "{}"),
        dump: Callable[[Any], str] = _dump_json,
    ) -> None:
        # Write to a symlink's target, so that a link into a dotfiles repository stays a link.
        self.path, self._resolved_path = path, Path(os.path.realpath(path))
        self._load, self._dump = load, dump
        try:
            data = load(path.read_bytes().decode("utf-8-sig") if path.exists() else "")
        except ValueError as problem:
            raise self._cannot_edit(str(problem)) from None
        self.data: Json = self.expect(data, dict, "its top level")
        self._before = dump(self.data)

    def expect(self, value: object, kind: type[T], name: str) -> T:
        if not isinstance(value, kind):
            raise self._cannot_edit(f"{name} is not {'a list' if kind is list else 'a table'}")
        return value

    def table(self, *keys: str) -> Json:
        """Return the table under these keys, which is added if it is missing."""
        table = self.data
        for key in keys:
            table.setdefault(key, {})
            table = self.expect(table[key], dict, key)
        return table

    def find(self, *keys: str) -> Json:
        """Return the table under these keys. If it is missing, return an empty one, not added."""
        table = self.data
        for key in keys:
            table = self.expect(table.get(key, {}), dict, key)
        return table

    def remove(self, *keys: str) -> None:
        """Remove an entry, and any parent tables that become empty."""
        *parents, last = keys
        if last in (table := self.find(*parents)):
            del table[last]
            if parents and not table:
                self.remove(*parents)

    @property
    def changed(self) -> bool:
        return self._dump(self.data) != self._before

    def save(self) -> bool:
        """Replace the file atomically if its data has changed. Return whether it was written."""
        if not self.changed:
            return False
        text = self._dump(self.data)
        # In TOML, a table header inserted between dotted keys would capture the keys after it.
        if self._load(text) != self.data:
            raise self._cannot_edit("adding a table would change the meaning of other keys")
        self._resolved_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._resolved_path.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_bytes(text.encode(errors="backslashreplace"))
            if self._resolved_path.exists():
                shutil.copymode(self._resolved_path, draft)
            draft.replace(self._resolved_path)
        return True

    def _cannot_edit(self, problem: str) -> Error:
        return Error(
            "bad_settings",
            f"{self.path} cannot be edited ({problem}), so nothing was changed.",
            "Correct that file, or move it away, then try again.",
            USAGE,
        )
