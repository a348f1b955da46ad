"""Makes `git push` fail in every task's worktree, and nowhere else.

Only `git push` reads push.recurseSubmodules. It stops at a value that it does not know, and prints
that value, before it looks at any remote, URL, transport or hook. Nothing else in git is affected.
"""

from __future__ import annotations

from pathlib import Path

from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import Error
from coordinatord.git import Git, GitError
from coordinatord.guard.rules import LAND

UNGUARDED = "pushes_unguarded"
# The * matches no slash, so a submodule's git folder, which lies below, is left out.
_CONDITION = f"includeIf.gitdir:**/worktrees/{TASK_PREFIX}*.path"
_SETTINGS = f'[push]\n\trecurseSubmodules = "coordinatord does not let tasks push. {LAND}"\n'


async def install(git: Git, state: Path) -> Error | None:
    """Return what stood in the way, if anything: the daemon can serve without this."""
    file = state / "task.gitconfig"
    # Relative to the repository's config file, so that it survives a move.
    include = str(file.relative_to(state.parent))
    try:
        if not (file.exists() and file.read_text() == _SETTINGS):
            file.write_text(_SETTINGS)
        if await git.config("--local", "--get", _CONDITION) != include:
            await git.run("config", "--local", "--replace-all", _CONDITION, include)
    except (GitError, OSError) as cause:
        return Error(
            UNGUARDED,
            f"Git does not stop tasks from pushing.\n{cause}",
            "Fix that, then run `coordinatord stop && coordinatord start`.",
        )
    return None
