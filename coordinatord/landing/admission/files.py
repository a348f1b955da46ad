"""Reads each changed file once, and notes all that the rules need to know of its content."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import anyio.to_thread

from coordinatord.git.commands import GITLINK, SYMLINK, Change, Git

LARGE_FILE_BYTES = 50_000_000
_BYTES_PER_READ = 64_000_000
# Above this size, a file's fingerprint is made from its ids and not from its changed lines.
_MAX_COMPARED_BYTES = 2_000_000
_MAX_REMEMBERED = 50_000
_MARKER_OR_FENCE = re.compile(
    rb"(?m)^(?:(?P<marker>>{7}|<{7}) (?P<label>[^<>\r\n][^\r\n]*)|```|~~~)"
)


class ConflictBlock(NamedTuple):
    label: str
    """What follows the closing marker, or else the opening one."""
    is_in_code_fence: bool


@dataclass(frozen=True)
class FileFacts:
    size: int
    fingerprint: str
    """Stays the same while the same lines are added and removed, whatever the rest of the file."""
    link: str | None = None
    conflicts: tuple[ConflictBlock, ...] = ()
    """The conflict markers that the change adds."""
    secrets: tuple[str, ...] = ()
    """The names of the known secrets whose values the change adds."""


class FileReader:
    """Owns the facts about changes that were already read, since candidates are often rebuilt."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._known: dict[Change, FileFacts] = {}
        self._secrets: Mapping[str, str] = {}

    async def read(
        self, changes: Mapping[str, Change], secrets: Mapping[str, str]
    ) -> dict[str, FileFacts]:
        if secrets != self._secrets or len(self._known) > _MAX_REMEMBERED:
            self._known, self._secrets = {}, secrets
        known = self._known
        unread = list(set(changes.values()) - known.keys())
        blobs = list({e.blob for change in unread for e in change if e and e.mode != GITLINK})
        described = zip(blobs, await self._git.describe(blobs), strict=True)
        sizes = {blob: facts.size for blob, facts in described if facts}
        for batch in _batches(unread, sizes):
            wanted = list({b for change in batch for b in _blobs_to_read(change, sizes)})
            contents = dict(zip(wanted, await self._git.read(wanted), strict=True))
            known |= await anyio.to_thread.run_sync(_examine_all, batch, sizes, contents, secrets)
        return {path: known[change] for path, change in changes.items()}


def _blobs_to_read(change: Change, sizes: Mapping[str, int]) -> list[str]:
    blobs = [entry.blob for entry in change if entry and entry.blob in sizes]
    return [blob for blob in blobs if change.new and sizes[blob] <= LARGE_FILE_BYTES]


def _batches(changes: list[Change], sizes: Mapping[str, int]) -> Iterator[list[Change]]:
    """Group changes so that reading one group takes a bounded amount of memory."""
    batch: list[Change] = []
    total = 0
    for change in changes:
        batch.append(change)
        total += sum(sizes[blob] for blob in _blobs_to_read(change, sizes))
        if total > _BYTES_PER_READ:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _examine_all(
    changes: list[Change],
    sizes: Mapping[str, int],
    contents: Mapping[str, bytes | None],
    secrets: Mapping[str, str],
) -> dict[Change, FileFacts]:
    examined = {}
    for change in changes:
        old, new = (contents.get(entry.blob) if entry else b"" for entry in change)
        size = sizes.get(change.new.blob, 0) if change.new else 0
        if not change.new or new is None:
            examined[change] = FileFacts(size, _digest(change.new))
            continue
        values = {name: os.fsencode(value) for name, value in secrets.items()}
        examined[change] = FileFacts(
            size,
            _fingerprint(change, old, new),
            link=os.fsdecode(new) if change.new.mode == SYMLINK else None,
            conflicts=tuple(Counter(conflict_blocks(new)) - Counter(conflict_blocks(old or b""))),
            secrets=tuple(
                n for n, value in values.items() if value in new and value not in (old or b"")
            ),
        )
    return examined


def _fingerprint(change: Change, old: bytes | None, new: bytes) -> str:
    if not change.old or not change.new or old is None or len(old) + len(new) > _MAX_COMPARED_BYTES:
        return _digest(change.new)
    before, after = Counter(old.splitlines()), Counter(new.splitlines())
    new_mode = change.new.mode if change.new.mode != change.old.mode else None
    return _digest(new_mode, sorted((after - before).items()), sorted((before - after).items()))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def conflict_blocks(content: bytes) -> Iterator[ConflictBlock]:
    """Find conflicts, also those of which only one end was left in."""
    if (b">>>>>>> " not in content and b"<<<<<<< " not in content) or b"\0" in content:
        return
    is_in_fence, unclosed = False, None
    for line in _MARKER_OR_FENCE.finditer(content):
        if not line["marker"]:
            is_in_fence = not is_in_fence
        elif line["marker"].startswith(b"<"):
            if unclosed:
                yield unclosed
            unclosed = ConflictBlock(os.fsdecode(line["label"]), is_in_fence)
        else:
            unclosed = None
            yield ConflictBlock(os.fsdecode(line["label"]), is_in_fence)
    if unclosed:
        yield unclosed
