"""Makes `git push` fail in every task's worktree, and nowhere else.

Only `git push` reads push.recurseSubmodules. It stops at a value that it does not know, and prints
that value, before it looks at any remote, URL, transport or hook. Nothing else in git is affected.
"""

from __future__ import annotations

from pathlib import Path

from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import Error
from coordinatord.git.commands import Git, GitError
from coordinatord.guard.rules import LAND

UNGUARDED = "pushes_unguarded"
# The * matches no slash, so a submodule's git folder, which lies below, is left out.
_CONDITION = f"includeIf.gitdir:**/worktrees/{TASK_PREFIX}*.path"
_SETTINGS = f'[push]\n\trecurseSubmodules = "coordinatord does not let tasks push. {LAND}"\n'


def guard(private: Path) -> None:
    """Add the setting to a task's own config, which its set-up command may have written too."""
    with (private / "config.worktree").open("a+", errors="surrogateescape") as file:
        file.seek(0)
        if _SETTINGS not in file.read():
            file.write(f"\n{_SETTINGS}")


def is_guarded(private: Path) -> bool:
    file = private / "config.worktree"
    return file.exists() and _SETTINGS in file.read_text(errors="surrogateescape")


async def install(git: Git, state: Path) -> Error | None:
    """Have git read the setting. Return what stood in the way: the daemon can serve without."""
    try:
        # An includeIf stops Claude Code's own `git status`, so it is only for repositories
        # whose worktrees the extension would break, by applying these two settings to them.
        name, value = "extensions.worktreeConfig", "true"
        bare = await git.config("--local", "--type=bool", "core.bare") == "true"
        if bare or await git.config("--local", "core.worktree"):
            (file := state / "task.gitconfig").write_text(_SETTINGS)
            # Relative to the repository's config file, so that it survives a move.
            name, value = _CONDITION, str(file.relative_to(state.parent))
        if await git.config("--local", "--get", name) != value:
            await git.run("config", "--local", "--replace-all", name, value)
    except (GitError, OSError) as cause:
        return Error(
            UNGUARDED,
            f"Git does not stop tasks from pushing.\n{cause}",
            "Fix that, then run `coordinatord stop && coordinatord start`.",
        )
    return None
