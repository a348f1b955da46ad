"""Reads the files in which ids and placeholders are looked for, holding little of a large one."""

from __future__ import annotations

from collections.abc import Mapping

from coordinatord.git.commands import Git, TreeEntry
from coordinatord.tickets.series import FRONT_MATTER_BYTES, Catalogue, is_attachment


async def read_starts(git: Git, files: Mapping[str, TreeEntry | None]) -> dict[str, bytes]:
    """Return as much of each document as can hold its front matter."""
    return {path: blob.start for path, blob in (await _skim(git, files, [])).items()}


async def read_documents(
    git: Git, catalogue: Catalogue, files: Mapping[str, TreeEntry | None]
) -> dict[str, bytes]:
    """Return whole the documents that may hold a placeholder, and the start of the others."""
    placeholders = [series.placeholder.lower().encode() for series in catalogue.values()]
    blobs = await _skim(git, files, placeholders)
    cut = [path for path, blob in blobs.items() if blob.may_be_rewritten and blob.is_cut]
    whole = dict(zip(cut, await git.read(files[path] for path in cut), strict=True))
    return {path: whole.get(path) or blob.start for path, blob in blobs.items()}


async def _skim(
    git: Git, files: Mapping[str, TreeEntry | None], placeholders: list[bytes]
) -> dict[str, _Skimmed]:
    wanted = {
        path: entry.blob
        for path, entry in files.items()
        if entry and entry.is_file and not is_attachment(path)
    }
    batch = _Batch(placeholders)
    if wanted:
        asked = "".join(f"{blob}\n" for blob in wanted.values()).encode()
        await git.run("cat-file", "--batch", stdin=asked, on_output=batch.add)
    return dict(zip(wanted, batch.blobs, strict=True))


class _Skimmed:
    """What is kept of one blob as its bytes pass by."""

    def __init__(self, placeholders: list[bytes]) -> None:
        self._placeholders = placeholders
        self.start, self.is_cut, self.may_be_rewritten = b"", False, False
        self._last_bytes = b""

    def add(self, part: bytes) -> None:
        room = FRONT_MATTER_BYTES - len(self.start)
        self.start += part[:room]
        self.is_cut |= len(part) > room
        if self._placeholders:
            # A placeholder may lie across two parts.
            text = self._last_bytes + part.lower()
            self.may_be_rewritten |= any(each in text for each in self._placeholders)
            self._last_bytes = text[-max(map(len, self._placeholders)) :]


class _Batch:
    """Parses the output of `git cat-file --batch` as it arrives: a header, the bytes, a newline."""

    def __init__(self, placeholders: list[bytes]) -> None:
        self._placeholders = placeholders
        self.blobs: list[_Skimmed] = []
        self._header, self._bytes_left = b"", 0

    def add(self, chunk: bytes) -> None:
        while chunk:
            if self._bytes_left:
                part, chunk = chunk[: self._bytes_left], chunk[self._bytes_left :]
                self._bytes_left -= len(part)
                self.blobs[-1].add(part if self._bytes_left else part[:-1])
                continue
            part, newline, chunk = chunk.partition(b"\n")
            self._header += part
            if newline:
                size, self._header = self._header.split()[-1], b""
                self._bytes_left = 0 if size == b"missing" else int(size) + 1
                self.blobs.append(_Skimmed(self._placeholders))
