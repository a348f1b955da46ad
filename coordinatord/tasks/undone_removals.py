"""Notices when git's own rebase or merge has brought back what a task had removed.

A task lands a file, and then amends its commit to remove that file. Git sees only a commit that
adds less than the target has, so after `git pull` the file is back, without a conflict.
"""

from __future__ import annotations

import re
from itertools import pairwise

from coordinatord.git.commands import Git
from coordinatord.landing.candidates.merged import Merged
from coordinatord.tasks.provenance import read_reflog

_TAKES_IN_THE_TARGET = re.compile(r"rebase|pull|merge|commit \(merge\)")


async def head_before_update(git: Git, submitted: str, landed: str) -> str | None:
    """Return the worktree's commit from before it was rebased onto `landed`, or merged that.

    Return None if that is still the commit `submitted`, or if there was no such rebase or merge.
    """
    if not await git.resolve(f"{landed}^{{commit}}") or not await git.contains("HEAD", landed):
        return None
    for newer, older in pairwise(await read_reflog(git, "HEAD")):
        if older.commit.id == submitted:
            break
        if _TAKES_IN_THE_TARGET.match(newer.action) and not await git.contains(
            older.commit.id, landed
        ):
            return older.commit.id
    return None


async def undone_removals(git: Git, before: Merged, now: Merged) -> list[str]:
    """List the files in which the earlier commit removed something that git's merge has kept."""
    differing = await git.diff(before.git_merge.tree, now.git_merge.tree)
    return sorted(path for path in before.rewritten if path not in differing)
