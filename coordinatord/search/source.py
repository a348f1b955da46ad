"""Reads files and history from git and from a worktree, for the search."""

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
_BLOBS_PER_READ = 128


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
    """Reads one checkout, with blocking calls. A binary or oversized file reads as empty text."""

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
        return WorktreeChanges(head, {path: not _is_deleted(*fields) for path, fields in rows})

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
            header, *paths = record.replace("\0\n", "\0", 1).split("\0")
            name, _, message = header.partition(" ")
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
        for start in range(0, len(wanted), _BLOBS_PER_READ):
            batch = wanted[start : start + _BLOBS_PER_READ]
            for blob, data in zip(batch, anyio.run(self._git.read, batch), strict=True):
                yield blob, _decode(data or b"")

    def on_disk(self, path: str) -> tuple[str, str]:
        """Return the blob id and the text of a file in the worktree."""
        file, data = self.checkout / path, b""
        try:
            file_stat = os.lstat(file)
            if stat.S_ISREG(file_stat.st_mode) and file_stat.st_size <= MAX_FILE_BYTES:
                data = file.read_bytes()
        except OSError:
            pass  # The agent is still working, and may have just deleted the file.
        # Use git's blob id, so that the file is not indexed again once it is committed.
        blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False)
        return blob.hexdigest(), _decode(data)


def _is_deleted(record_type: str, change_codes: str = "", *_: str) -> bool:
    """Read a record of `git status --porcelain=v2`, where type 1 is an ordinary change."""
    return record_type == "1" and "D" in change_codes


def _decode(data: bytes) -> str:
    return "" if b"\0" in data else data.decode(errors="replace")
