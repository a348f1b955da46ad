"""Sends commits to the target's remote, past the repository's pre-push hook."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import anyio

from agents_shim.text import tail
from coordinatord.config import Target
from coordinatord.git.commands import Result
from coordinatord.landing.change import read_commits
from coordinatord.landing.skip_marks import without_skip_marks
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.repository_hooks import HOOK_SECONDS, RepositoryHooks
from coordinatord.worktrees.workspace import Workspace

ASK_SECONDS = 60.0


class Remote:
    """Owns the workspace in which the pre-push hook runs."""

    def __init__(self, home: WorktreeHome, target: Target, workspace: Workspace) -> None:
        self._room, self._git = home.room, home.room.git
        self._target, self._workspace = target, workspace
        self._hooks = RepositoryHooks(home.room, home.layout.checkout)
        self._workspace_lock = anyio.Lock()

    @property
    def address(self) -> str:
        return self._room.address(self._target.remote)

    async def push(self, commit: str, ref: str, lease: str | None, *extra_refspecs: str) -> Result:
        """Push if `ref` is still at `lease`. With None, push whatever it is at."""
        command = (
            *("push", "--porcelain", "--no-follow-tags", "--no-recurse-submodules"),
            "--force" if lease is None else f"--force-with-lease={ref}:{lease}",
            *(["--atomic"] if extra_refspecs else []),
        )
        if await self._hooks.exists("pre-push", commit):
            dry_run = await self._run_hook(commit, ref, command)
            if not dry_run.ok:
                return dry_run
        return await self._git.run(
            *command, "--no-verify", self.address, f"{commit}:{ref}", *extra_refspecs, check=False
        )

    async def _run_hook(self, commit: str, ref: str, command: Sequence[str]) -> Result:
        """A dry run shows the hook the files that are pushed, and lets Git LFS upload."""
        async with self._workspace_lock:
            workspace = self._workspace
            await workspace.prepare(commit)
            workspace.put_on_branch(self._target.branch, commit)
            with workspace.git_for_programs() as git:
                return await git.run(
                    *(*self._hooks.install(workspace), *command, "--dry-run"),
                    *(self.address, f"{self._target.ref}:{ref}"),
                    timeout=HOOK_SECONDS,
                    check=False,
                )

    async def delete(self, remote: str, branches: Sequence[str]) -> Result:
        refspecs = (f":refs/heads/{branch}" for branch in branches)
        return await self._git.run(
            *("push", "--no-verify", "--no-follow-tags", self._room.address(remote), *refspecs),
            timeout=ASK_SECONDS,
            check=False,
        )

    async def commit_like(
        self, model: str, files: str, parents: Sequence[str], date: str = "", mark: str = ""
    ) -> str:
        """Make a commit with the files of one commit, and the author and message of another.

        A remote or a CI that accepts the model's author and message then accepts these too.
        """
        [about] = await read_commits(self._git, "-1", model)
        made = await self._git.run(
            *("-c", "i18n.commitEncoding=UTF-8", "commit-tree", f"{files}^{{tree}}"),
            *(word for parent in parents for word in ("-p", parent)),
            *(["-S"] if await self._git.signs() else []),
            stdin=os.fsencode(without_skip_marks(about.message) + mark),
            env={
                "GIT_AUTHOR_NAME": about.name or "unknown",
                "GIT_AUTHOR_EMAIL": about.email,
                "GIT_AUTHOR_DATE": f"@{about.date}" if about.date else "",
                "GIT_COMMITTER_DATE": date,
            },
            timeout=ASK_SECONDS,
        )
        return made.text


def ref_status(pushed: Result, ref: str) -> str:
    """Return the summary that `git push --porcelain` printed for this ref, or an empty string."""
    rows = (line.split("\t") for line in pushed.text.split("\n"))
    return next((row[2] for row in rows if len(row) == 3 and row[1].endswith(f":{ref}")), "")


def push_output(pushed: Result, ref: str) -> str:
    """Return what hooks and the server said. A hook's stdout is mixed with git's own rows."""
    is_porcelain_row = re.compile(r"To \S|Done\Z|.\t\S+\t").match
    from_hook = [line for line in pushed.text.split("\n") if not is_porcelain_row(line)]
    return tail("\n".join([*from_hook, pushed.stderr, ref_status(pushed, ref)]).strip())
