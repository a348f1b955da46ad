"""Recognises a commit by its changes, after an amend or a squash has folded it into another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from coordinatord.git.commands import Change, Git, raw_changes

# A larger file is recognised only as a whole.
MAX_COMPARED_BYTES = 2_000_000
MAX_COMPARED_FILES = 50


async def has_changes_of(git: Git, commit: str, changes: Mapping[str, Change]) -> bool:
    """Say whether `changes` do most of what a commit did to some file."""
    listing = await git.run("diff-tree", "-r", "-z", "--no-commit-id", commit)
    theirs = dict(raw_changes(listing.fields))
    # This finds a file that is exactly as they left it, also under another name.
    new_versions = {each.new for each in changes.values()} - {each.old for each in changes.values()}
    if any(each.new in new_versions for each in theirs.values() if each.new and each.old is None):
        return True
    for path in sorted(theirs.keys() & changes.keys())[:MAX_COMPARED_FILES]:
        if theirs[path] == changes[path]:
            return True
        their_lines, our_lines = [await _changed_lines(git, of[path]) for of in (theirs, changes)]
        if 2 * (their_lines & our_lines).total() >= their_lines.total() > 0:
            return True
    return False


async def _changed_lines(git: Git, change: Change) -> Counter[bytes]:
    """Return the lines that are added and removed, each with its + or -."""
    sizes = await git.describe(entry.blob for entry in change if entry)
    if any(not each or each.size > MAX_COMPARED_BYTES for each in sizes):
        return Counter()
    old, new = (
        Counter(filter(None, (text or b"").splitlines())) for text in await git.read(change)
    )
    added = (b"+" + line for line in (new - old).elements())
    removed = (b"-" + line for line in (old - new).elements())
    return Counter([*added, *removed])
