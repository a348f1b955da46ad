"""Settles a conflict in the version that a merge starts from.

A task that builds on another and has synced shares two commits with the target, once the other has
landed. Git merges those two and takes the result as the base, conflict markers and all. Both sides
have settled that conflict, so it would look as if each had edited the same lines.
"""

from __future__ import annotations

from coordinatord.git import trees
from coordinatord.git.commands import Git
from coordinatord.git.trees import BASE, OURS, THEIRS
from coordinatord.landing.candidates.resolve import resolve
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement, Versions


def has_conflict(base: bytes) -> bool:
    return b"\n<<<<<<<<< Temporary merge branch " in b"\n" + base


async def settled(git: Git, target: str, commit: str, path: str) -> bytes:
    """Return the base of a file for a merge of these two commits, as the queue would settle it."""
    return await resolve(git, path, *await _conflict(git, target, commit, path))


async def on_target(git: Git, target: str, commit: str, path: str) -> bytes:
    """Return the last version on the target that both sides have, as the base of a lock file.

    The other task's pins then look as if both sides had added them, which is no conflict.
    """
    return (await _conflict(git, target, commit, path)).ours


async def _conflict(git: Git, target: str, commit: str, path: str) -> Versions[bytes]:
    bases = (await git.text("merge-base", "--all", target, commit)).split()
    if len(bases) == 2:
        # The lines of the one that was the target's tip go first, as they did on both sides.
        tips = (await git.text("rev-list", "--first-parent", target, f"^{bases[0]}")).split()
        ours, theirs = reversed(bases) if bases[1] in tips else bases
        versions = (await trees.merge(git, ours, theirs)).conflicts.get(path, {})
        if len(versions) == 3:
            contents = await git.read([versions[stage] for stage in (BASE, OURS, THEIRS)])
            return Versions(*(content or b"" for content in contents))
    raise NeedsJudgement("both sides merged the same conflict, with different results")
