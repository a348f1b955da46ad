"""A task's name is whatever a person would type, on one line."""

from __future__ import annotations

import re
import unicodedata

from agents_shim.protocol import USAGE, Error
from agents_shim.text import printable
from coordinatord.store.database import Store
from coordinatord.store.records import Task

MAX_NAME_CHARACTERS = 200


def tidy_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    if not name or len(name) > MAX_NAME_CHARACTERS or printable(name) != name or "\t" in name:
        raise Error(
            "bad_name",
            f"A task's name is one line of 1 to {MAX_NAME_CHARACTERS} characters.",
            "Choose another name; longer text belongs in --spec.",
            USAGE,
        )
    return name


def require_usable_in_commands(name: str) -> None:
    """The name is printed in commands for the operator, where it must not act as an option."""
    if name.startswith("-"):
        text = "A task's name cannot begin with a dash."
        raise Error("bad_name", text, "Choose another name.", USAGE)


def find_task(store: Store, name: str) -> Task:
    """Return the newest task of this name, finished or not."""
    if tasks := store.tasks.named(tidy_name(name)):
        return tasks[0]
    raise Error("unknown_task", f"There is no task named {name}.", "coordinatord status", USAGE)


def split_commit(store: Store, name: str) -> tuple[str, str | None]:
    """Take TASK@COMMIT apart, unless a task has that very name."""
    pinned = re.fullmatch(r"(?s)(.+)@([0-9a-f]{7,64})", name)
    return (pinned[1], pinned[2]) if pinned and not store.tasks.named(name) else (name, None)
