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
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement


def has_conflict(base: bytes) -> bool:
    return b"\n<<<<<<<<< Temporary merge branch " in b"\n" + base


async def settled(git: Git, target: str, commit: str, path: str) -> bytes:
    """Return the base of a file for a merge of these two commits, as the queue would settle it."""
    bases = (await git.text("merge-base", "--all", target, commit)).split()
    if len(bases) == 2:
        # The lines of the one that was the target's tip go first, as they did on both sides.
        tips = (await git.text("rev-list", "--first-parent", target, f"^{bases[0]}")).split()
        ours, theirs = reversed(bases) if bases[1] in tips else bases
        versions = (await trees.merge(git, ours, theirs)).conflicts.get(path, {})
        if len(versions) == 3:
            contents = await git.read([versions[stage] for stage in (BASE, OURS, THEIRS)])
            base, our_text, their_text = (content or b"" for content in contents)
            return await resolve(git, path, base, our_text, their_text)
    raise NeedsJudgement("both sides merged the same conflict, with different results")
