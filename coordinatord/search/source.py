"""What retrieval reads from git and from a worktree."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from agents_shim.protocol import Error
from coordinatord.git.commands import Git, Result

MAX_FILE_BYTES = 1024 * 1024
_BATCH = 128


class LoggedCommit(NamedTuple):
    id: str
    message: str
    paths: list[str]


class WorktreeChanges(NamedTuple):
    head: str | None
    """None before the first commit."""
    changed: dict[str, bool]
    """Whether each path that differs from the commit still exists."""


class Source:
    """A blocking view of one checkout. Whatever is not searchable text reads as empty."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        self._git = Git(checkout)

    def _run(self, *args: str, stdin: bytes | None = None) -> Result:
        return anyio.run(partial(self._git.run, *args, stdin=stdin))

    def commit(self, revision: str) -> str:
        if found := anyio.run(self._git.resolve, f"{revision}^{{commit}}"):
            return found
        raise Error("unknown_revision", f"There is no commit {revision}.", "git fetch")

    def status(self) -> WorktreeChanges:
        head, rows = anyio.run(self._git.status, "all")
        return WorktreeChanges(head, {path: f[0] != "1" or "D" not in f[1] for path, f in rows})

    def files(self, commit: str) -> dict[str, str]:
        """Return the blob id of each regular file."""
        entries = anyio.run(self._git.files, commit)
        return {path: entry.blob for path, entry in entries.items() if entry.is_file}

    def log(self, commit: str, most: int) -> list[LoggedCommit]:
        """Return a commit and its ancestors, newest first, without merges."""
        options = "--no-merges --no-renames --no-show-signature --encoding=UTF-8 --name-only -z"
        log = self._run("log", f"-{most}", *options.split(), "--format=%x00%H %B", commit, "--")
        commits = []
        # No path is empty, so two NULs in a row can only start a commit.
        for record in "\0".join(["", *log.fields]).split("\0\0")[1:]:
            about, *paths = record.replace("\0\n", "\0", 1).split("\0")
            name, _, message = about.partition(" ")
            commits.append(LoggedCommit(name, message, paths))
        return commits

    def small(self, blobs: list[str]) -> list[str]:
        """Leave out the blobs that are too large to read."""
        request = "".join(f"{blob}\n" for blob in blobs).encode()
        rows = self._run("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=request)
        sizes = (row.split() for row in rows.text.splitlines())
        return [blob for blob, size in sizes if size.isdigit() and int(size) <= MAX_FILE_BYTES]

    def texts(self, blobs: Iterable[str]) -> Iterator[tuple[str, str]]:
        wanted = list(blobs)
        for start in range(0, len(wanted), _BATCH):
            batch = wanted[start : start + _BATCH]
            for blob, data in zip(batch, anyio.run(self._git.read, batch), strict=True):
                yield blob, _decode(data or b"")

    def on_disk(self, path: str) -> tuple[str, str]:
        """Return the blob id and the text of a file in the worktree."""
        file, data = self.checkout / path, b""
        try:
            about = os.lstat(file)
            if stat.S_ISREG(about.st_mode) and about.st_size <= MAX_FILE_BYTES:
                data = file.read_bytes()
        except OSError:
            pass  # The agent is still at work, and may just have removed it.
        # Git's own id, so that committing the file does not index it again.
        blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False)
        return blob.hexdigest(), _decode(data)


def _decode(data: bytes) -> str:
    return "" if b"\0" in data else data.decode(errors="replace")
