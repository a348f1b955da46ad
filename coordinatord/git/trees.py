"""Merging, editing and committing trees, all without a checkout."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coordinatord.git.commands import NOBODY, Git, GitError, TreeEntry


class File(NamedTuple):
    """Content that is not yet a blob."""

    mode: str
    content: bytes


Edits = dict[str, TreeEntry | File | None]
BASE, OURS, THEIRS = 1, 2, 3


@dataclass(frozen=True)
class Merge:
    tree: str
    clean: bool
    conflicts: dict[str, dict[int, TreeEntry]]
    """Each conflicting path's versions, by BASE, OURS and THEIRS."""
    stderr: str


async def merge(git: Git, ours: str, theirs: str, *options: str) -> Merge:
    """Merge two commits, with the attributes of the checkout that `git` runs in."""
    result = await git.run(
        *options, "merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs, check=False
    )
    # Status 1 also means a bad revision, in which case there is no tree.
    if result.status not in (0, 1) or not result.fields:
        raise GitError("merge-tree", result.stderr)
    # A merge driver's own output comes before the tree.
    head, *rows = result.fields
    conflicts: dict[str, dict[int, TreeEntry]] = {}
    for row in filter(None, rows):
        about, path = row.split("\t", 1)
        mode, blob, stage = about.split()
        conflicts.setdefault(path, {})[int(stage)] = TreeEntry(mode, blob)
    return Merge(head[-len(ours) :], result.ok, conflicts, result.stderr)


async def merge_texts(
    git: Git, base: bytes, ours: bytes, theirs: bytes, *flags: str
) -> bytes | None:
    """Return the three-way merge, or None if it conflicts."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for path, content in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(content)
        merged = await git.run("merge-file", "--stdout", *flags, *paths, check=False)
    return merged.stdout if merged.ok else None


async def scaffold(git: Git, tree: str, parents: Iterable[str], message: str = "Scaffold") -> str:
    """Make an unsigned commit that steers a merge or keeps something reachable."""
    flags = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    made = await git.run(
        "commit-tree", "--no-gpg-sign", *flags, tree, stdin=message.encode(), env=NOBODY
    )
    return made.text


async def store(git: Git, file: File) -> TreeEntry:
    blob = await git.run("hash-object", "-w", "--stdin", stdin=file.content)
    return TreeEntry(file.mode, blob.text)


async def edit(git: Git, tree: str, edits: Edits) -> str:
    """Return the tree with these files replaced or removed, in one call however many."""
    if not edits:
        return tree
    branch = b"refs/coordinatord/scratch"
    script = [b"commit " + branch, b"committer - <> 0 +0000", b"data 0"]
    script.append(b'M 040000 %s ""' % tree.encode())
    for path, new in sorted(edits.items(), key=lambda item: item[1] is not None):
        name = _quoted(path)
        if new is None:
            script.append(b"D " + name)
        elif isinstance(new, File):
            script.append(b"M %s inline %s" % (new.mode.encode(), name))
            script += [b"data %d" % len(new.content), new.content]
        else:
            script.append(b"M %s %s %s" % (new.mode.encode(), new.blob.encode(), name))
    # Only the tree is wanted: resetting the branch leaves no ref behind.
    script += [b'ls ""', b"", b"reset " + branch, b""]
    # The pack is unpacked at once, so compressing it would be wasted. Names keep their case.
    listed = await git.run(
        *("-c", "pack.compression=0", "-c", "core.ignoreCase=false"),
        *("fast-import", "--quiet", "--depth=0"),
        stdin=b"\n".join(script),
    )
    return listed.text.split()[2]


def _quoted(path: str) -> bytes:
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(path))
    return b'"%s"' % escaped
