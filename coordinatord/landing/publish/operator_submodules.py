"""Moves the operator's submodules along with a checkout that the daemon has fast-forwarded."""

from __future__ import annotations

from coordinatord.git.commands import GITLINK, Git
from coordinatord.system.children import Lifetime


async def follow_pointers(git: Git, old: str, new: str) -> None:
    """Update each submodule that is still at its old commit, or raise GitError.

    One that the operator has moved, or has not initialised, stays as it is. Git overwrites no edit.
    """
    for path, (before, after) in (await git.diff(old, new)).items():
        if not (before and after and before.mode == after.mode == GITLINK):
            continue
        inner = Git(git.folder / path, lifetime=Lifetime.AWAITED)
        if (inner.folder / ".git").exists() and await inner.resolve("HEAD") == before.blob:
            await git.run("--literal-pathspecs", "submodule", "--quiet", "update", "--", path)
            # With `update = none`, git has left it alone.
            if await inner.resolve("HEAD") == after.blob:
                await follow_pointers(inner, before.blob, after.blob)
