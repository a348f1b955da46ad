"""Small operations on files that several parts need."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

FINDER_FILE = ".DS_Store"


def is_finder_file(path: str | Path) -> bool:
    """Say whether this is the file that macOS's Finder leaves in any folder that it shows."""
    return os.path.basename(path) == FINDER_FILE


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when the file does, or None if there is no such file."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def replace_file(path: Path, content: bytes, durable: bool = False) -> None:
    """Write a file so that a reader sees all of the old content or all of the new."""
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
